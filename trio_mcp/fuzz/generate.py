"""From a JSON Schema to values in it, at its edges and just outside it.

Generation is only a good guess: callers ask a validator what each value really is. Hypothesis
fills in where guessing fails, as it does for patterns.
"""

import json
import math
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

lazy from hypothesis import strategies as st
lazy from hypothesis_jsonschema import from_schema

from .case import ABSENT, Path, walk
from .values import (
    FORMATS,
    FRACTIONS,
    INTEGERS,
    LENGTHS,
    MISFITS,
    STRINGS,
    Dice,
    draw,
    harmless,
    magnitude,
)

# Arguments that are likely to say how long to run. They start at zero and are never left out.
DURATION = re.compile(
    r"(?i:duration|timeout|delay|sleep|wait|interval|sec(ond)?s|millis|(\b|_)ms\b)|Ms\b"
)
# What compiling raises for a schema whose keywords hold the wrong things.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)
_MAX_NODES = 3000
_MAX_LENGTH = 100_000
_HINTS = {"properties": "object", "items": "array", "pattern": "string", "minimum": "number"}


class UnusableSchema(Exception):
    """No values can be made for this schema."""


def solve(schema: Any, seed: int) -> list[Any]:
    """Harmless values that Hypothesis finds for `schema`; none if it is beyond Hypothesis."""
    formats = {name: st.sampled_from(examples) for name, examples in FORMATS.items()}
    try:
        found = draw(st.deferred(lambda: from_schema(schema, custom_formats=formats)), seed, 30)
    except Exception:  # It refuses schemas with many kinds of error, its own and built-in ones.
        return []
    return [v for v in found if all(harmless(s) for _, s in walk(v) if isinstance(s, str))]


def _merge(first: dict[str, Any], second: Any) -> dict[str, Any]:
    if not isinstance(second, dict):
        return first
    merged = first | second
    if "required" in first and "required" in second:
        merged["required"] = first["required"] + second["required"]
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        both = {name: {"allOf": [ours[name], theirs[name]]} for name in ours if name in theirs}
        merged["properties"] = ours | theirs | both
    return merged


class Compiler:
    """Turns a schema into nodes. Equal subschemas share one, which is what ends recursion."""

    def __init__(self, root: Any, seed: int) -> None:
        self.root, self.seed = root, seed
        self._nodes: dict[str, Node] = {}

    def node(self, schema: Any) -> Node:
        key = json.dumps(schema)
        if key not in self._nodes:
            if len(self._nodes) > _MAX_NODES:
                raise UnusableSchema("it has too many parts")
            node = self._nodes[key] = Node()
            node.branches = [Branch(flat, self) for flat in self._flatten(schema, 0)] or [
                Branch({}, self)
            ]
        return self._nodes[key]

    def _resolve(self, reference: str) -> Any:
        if reference == "#" or reference.startswith("#/"):
            target = self.root
            for part in unquote(reference).split("/")[1:]:
                name = part.replace("~1", "/").replace("~0", "~")
                target = target[int(name) if isinstance(target, list) else name]
            return target
        for _, part in walk(self.root):
            if isinstance(part, dict) and reference in (part.get("$id"), f"#{part.get('$anchor')}"):
                return part
        raise UnusableSchema(f"it refers to {reference}")

    def _flatten(self, schema: Any, depth: int) -> list[dict[str, Any]]:
        """Alternatives that each have one type and no reference or combinator at the top."""
        if not isinstance(schema, dict) or depth > 12:
            return [{}] if schema is True else []
        rest = dict(schema)
        factors = [[part] for part in rest.pop("allOf", [])]
        factors += [rest.pop(word) for word in ("anyOf", "oneOf") if word in rest]
        if "$ref" in rest:
            factors.append([self._resolve(rest.pop("$ref"))])
        if "if" in rest:
            both = {"allOf": [rest.pop("if"), rest.pop("then", True)]}
            factors.append([rest.pop("else", True), both])
        if isinstance(rest.get("type"), list):
            factors.append([{"type": name} for name in rest.pop("type")])
        flat = [rest]
        for options in factors:
            choices = [*self._flatten(option, depth + 1) for option in options]
            flat = [_merge(left, right) for left in flat for right in choices][:40]
        return flat


class Node:
    """A schema, as the alternatives that it allows."""

    branches: list[Branch]

    def simple(self, full: bool, depth: int = 0, name: str = "") -> Any:
        """A plain value: with every optional member if `full`, else with none."""
        if depth > 30:
            raise UnusableSchema("it has no finite value")
        branches = self.branches
        if depth > 3:
            branches = sorted(branches, key=lambda branch: len(branch.required))
        return branches[0].simple(full and depth < 3, depth, name)

    def random(self, dice: Dice, depth: int = 0) -> Any:
        if depth > 6:
            return self.simple(False, depth)
        branch: Branch = dice.pick(self.branches)
        return branch.random(dice, depth)

    def variations(self, depth: int = 0) -> Iterator[tuple[Path, Any]]:
        """Plain values with one part, named by the path, at an edge or of the wrong type."""
        for branch in self.branches:
            yield from branch.variations(depth)
        yield from (((), misfit) for misfit in MISFITS if depth)


class Branch:
    """One alternative of a schema."""

    def __init__(self, schema: dict[str, Any], compiler: Compiler) -> None:
        hinted = next((kind for word, kind in _HINTS.items() if word in schema), None)
        self.kind = schema.get("type", hinted)
        self.is_number = self.kind in ("integer", "number")
        self.choices = [schema["const"]] if "const" in schema else schema.get("enum")
        given = [schema["default"]] if "default" in schema else []
        given += schema["examples"] if isinstance(schema.get("examples"), list) else []
        self.known = [v for v in given if not isinstance(v, str) or harmless(v)]
        self.required = schema.get("required", []) if self.kind == "object" else []
        self.members: dict[str, Node] = {}
        self.samples: list[Any] = []
        self.low, self.high = -math.inf, math.inf
        if self.kind == "object":
            members = dict.fromkeys(self.required, True) | schema.get("properties", {})
            self.members = {name: compiler.node(part) for name, part in members.items()}
            extra = schema.get("additionalProperties", not members)
            self.extra = compiler.node(extra) if extra is not False else None
        elif self.kind == "array":
            items = schema.get("items", True)
            prefix = items if isinstance(items, list) else schema.get("prefixItems", [])
            self.prefix = [compiler.node(part) for part in prefix]
            self.item = compiler.node(True if isinstance(items, list) else items)
            self.low, self.high = schema.get("minItems", len(prefix)), schema.get("maxItems", 1e9)
            self.unique = schema.get("uniqueItems", False)
        elif self.kind == "string":
            self.low, self.high = schema.get("minLength", 0), schema.get("maxLength", 1e9)
            self.samples = FORMATS.get(schema.get("format", ""), [])
            if "pattern" in schema and not self.choices:
                words = ("type", "pattern", "minLength", "maxLength")
                part = {word: schema[word] for word in words if word in schema}
                fitting = [text for text in self.samples if _matches(schema["pattern"], text)]
                solved = [] if fitting else solve(part, compiler.seed)
                self.samples = fitting or solved + _ends(part["pattern"], solved) or self.samples
        elif self.is_number:
            self.unit = schema.get("multipleOf", 1 if self.kind == "integer" else 0)
            self.low = schema.get("minimum", self.low)
            self.high = schema.get("maximum", self.high)
            if type(schema.get("exclusiveMinimum")) in (int, float):
                self.low = self._beside(schema["exclusiveMinimum"], 1)
            if type(schema.get("exclusiveMaximum")) in (int, float):
                self.high = self._beside(schema["exclusiveMaximum"], -1)
        if self.kind in ("array", "string") and self.low > _MAX_LENGTH:
            raise UnusableSchema("its smallest value is too large")
        self.edges = self._edges()

    def _beside(self, number: float, side: int) -> float:
        if self.kind == "integer":
            return math.floor(number) + 1 if side > 0 else math.ceil(number) - 1
        return math.nextafter(number, side * math.inf)

    def _fit(self, number: float) -> float:
        number = min(max(number, self.low), self.high)
        if self.unit and abs(number) < 2**53:
            number = math.ceil(number / self.unit) * self.unit
            number -= self.unit if number > self.high else 0
        return int(number) if self.kind == "integer" else number

    def _sized(self, text: str) -> str:
        sized = text.ljust(int(self.low), "a")[: int(self.high)]
        return sized if sized == text or harmless(sized) else "a" * len(sized)

    def _edges(self) -> list[Any]:
        """In rising magnitude, so that a caller can stop when they begin to cost."""
        if self.choices:
            return [*self.choices, *(c.swapcase() for c in self.choices[:1] if isinstance(c, str))]
        bounds = [bound for bound in (self.low, self.high) if abs(bound) != math.inf]
        edges: list[Any] = [True, False] if self.kind == "boolean" else []
        if self.is_number:
            inside = [*INTEGERS, *(FRACTIONS if self.kind == "number" else ())]
            edges = [self._fit(n) for n in inside] + [1.0, 0.5, 2**31, -(2**31) - 1, 1e308]
            edges += [n for b in bounds for n in (b, self._beside(b, 1), self._beside(b, -1))]
            edges = [n for n in edges if abs(n) != math.inf]
        elif self.kind == "string":
            sizes = [int(b) + d for b in bounds if b < _MAX_LENGTH for d in (-1, 0, 1)]
            edges = [*self.samples, *STRINGS, *("a" * n for n in sizes + LENGTHS)]
            edges += ["\U0001f600" * n for n in sizes]
            edges += [self._sized(text) for text in STRINGS if self.low > 1]
        elif self.kind is None:
            edges = [*MISFITS, *STRINGS[:40], 2**53 + 1, 1e308, json.loads("[" * 25 + "]" * 25)]
        distinct = {repr(edge): edge for edge in (*self.known, *edges)}
        return sorted(distinct.values(), key=magnitude)

    def _list(self, length: int, full: bool, depth: int) -> list[Any]:
        items = [node.simple(full, depth + 1) for node in self.prefix[:length]]
        if (length := length - len(items)) <= 0:
            return items
        plain = self.item.simple(full, depth + 1)
        others = [e for e in self.item.branches[0].edges if e != plain] if self.unique else []
        return items + [plain, *others, *[plain] * length][:length]

    def simple(self, full: bool, depth: int, name: str = "") -> Any:
        if self.choices:
            return self.choices[0]
        if self.kind == "object":
            return {
                key: node.simple(full, depth + 1, key)
                for key, node in self.members.items()
                if full or key in self.required or DURATION.search(key)
            }
        if self.kind == "array":
            return self._list(int(min(max(self.low, full), self.high)), full, depth)
        if self.is_number:
            return self._fit(0 if DURATION.search(name) else 3 if full else 1)
        if self.kind == "string":
            known = [text for text in (*self.known, *self.samples) if isinstance(text, str)]
            return known[0] if known else "a" * int(min(max(self.low, 1), self.high))
        return {"boolean": False, "null": None}.get(self.kind or "", "a")

    def variations(self, depth: int) -> Iterator[tuple[Path, Any]]:
        yield from (((), edge) for edge in self.edges)
        if self.choices or depth > 4 or self.kind not in ("object", "array"):
            return
        base = self.simple(depth < 3, depth)
        yield (), base
        if self.kind == "object":
            yield (), self.simple(False, depth)
            streams = [self._vary(base, name, node, depth) for name, node in self.members.items()]
            if self.extra:
                streams.append(self._vary(base, "a", self.extra, depth))
            # In turns, so that a short run still reaches every member.
            while streams:
                turn = [(stream, next(stream, None)) for stream in streams]
                yield from (item for _, item in turn if item)
                streams = [stream for stream, item in turn if item]
            extra = self.extra.simple(False, depth + 1) if self.extra else 1
            for name in ("", "unknown", "__proto__", "constructor", "self", "\0", "\xe9", "a.b"):
                yield (), base | {name: extra}
        else:
            bounds = [int(b) + d for b in (self.low, self.high) if b < 10_000 for d in (-1, 0, 1)]
            for length in sorted({0, 1, *bounds, *LENGTHS[:-4]} - {-1}):
                yield (), self._list(length, False, depth)
            base = self._list(max(len(base), len(self.prefix), 1), False, depth)
            for index, node in enumerate(self.prefix or [self.item]):
                for path, value in node.variations(depth + 1):
                    yield (index, *path), [*base[:index], value, *base[index + 1 :]]

    @staticmethod
    def _vary(base: Any, name: str, node: Node, depth: int) -> Iterator[tuple[Path, Any]]:
        if not DURATION.search(name):
            yield (), {key: value for key, value in base.items() if key != name}
        for path, value in node.variations(depth + 1):
            yield (name, *path), base | {name: value}

    def random(self, dice: Dice, depth: int) -> Any:
        roll = dice.random()
        if self.choices:
            return dice.pick(self.choices)
        if self.kind == "object":
            value, last = {}, ABSENT
            for name, node in self.members.items():
                if name in self.required or dice.random() < 0.75 - depth / 10 or roll < 0.1:
                    member = node.random(dice, depth + 1)
                    # Equal arguments are an edge that independent draws would never reach.
                    same = type(member) is type(last) and dice.random() < 0.08
                    value[name] = last = last if same else member
                elif DURATION.search(name):
                    value[name] = node.simple(False, depth + 1, name)
            for _ in range(min(dice.length(), 12 // (depth + 1)) if self.extra else 0):
                value[dice.text()] = self.extra and self.extra.random(dice, depth + 1)
            return value
        if self.kind == "array":
            length = dice.length() if depth < 2 else dice.pick((0, 1, 1, 2))
            length = int(min(max(length, self.low), self.high))
            nodes = (self.prefix + [self.item] * min(length, max(20, int(self.low))))[:length]
            items = [node.random(dice, depth + 1) for node in nodes]
            if items and not self.prefix and not self.unique:
                items += dice.choices(items, k=length - len(items))
                items[-1] = items[0] if roll < 0.15 else items[-1]
            return items
        if self.is_number:
            if roll < 0.2:
                return dice.pick(self.edges)
            number = dice.integer() if self.kind == "integer" else dice.number()
            if not self.low <= number <= self.high:
                low = self.low if self.low > -1e18 else self.high - 1000
                high = self.high if self.high < 1e18 else low + 1000
                number = low - 0.999 * (self.kind == "integer") + dice.random() * (high - low + 1)
            return self._fit(number) if math.isfinite(number) else 0
        if self.kind == "string":
            if self.samples and roll < 0.85:
                return dice.pick(self.samples)
            return self._sized(dice.text())
        if self.kind == "boolean":
            return roll < 0.5
        return None if self.kind == "null" else dice.anything()


def _ends(pattern: str, solved: list[str]) -> list[str]:
    """A matching text with each early character at an end of its class, which a draw may miss."""
    varied = (
        text[:at] + end + text[at + 1 :]
        for text in solved[:1]
        for at in range(min(len(text), 8))
        for end in "09AZaz"
    )
    return [text for text in varied if _matches(pattern, text) and harmless(text)]


def _matches(pattern: str, text: str) -> bool:
    try:
        return re.search(pattern, text) is not None
    except re.error:
        return False
