"""What a JSON Schema can cost. The validator cannot be interrupted, so this is worked out first.

The validator remembers what a reference gave for a value. So a check takes at most the value's
size times the schema's *breadth*, the number of tests that one part of a value can meet, and
its stack grows with the value's depth times the schema's *height*.
"""

import math
import re
from collections import Counter
from contextlib import suppress
from typing import Any

from .. import codec
from ..errors import EncodeError
from ..types import JSONObject
from .schema_walk import REFERENCES, is_deeper, levels_of, members, resolve, subschemas

MAX_DEPTH = 100
MAX_PARTS = 200_000
MAX_PATTERNS = 1000
MAX_PATTERN_TEXT = 20_000
# The time to build doubles with each of these that lies inside another.
_MAX_UNEVALUATED = 16
# The time to build a chain of references grows with the square of its length.
_MAX_CHAIN = 10_000
# Up to this breadth a value may have any size. Past it, breadth times bytes has a limit.
_NARROW = 64
_MAX_WORK = 200_000_000
# A slow pattern takes about the square of a text's length, and this much even for a short one.
_MAX_PATTERN_WORK, _SHORT_TEXT = 20_000**2, 100
# The parser takes values so deep that the validator would overrun the stack, and end the process.
_MAX_FRAMES, _LEAST_HEIGHT = 10_000, 8

_ALWAYS_APPLIED = ("not", "if", "then", "else", "contains", "propertyNames", "contentSchema")
_ALL_APPLIED = ("allOf", "anyOf", "oneOf", "patternProperties", "dependentSchemas", "dependencies")
_FOR_ITEMS = ("items", "prefixItems", "additionalItems", "unevaluatedItems")
_FOR_THE_REST = ("additionalProperties", "unevaluatedProperties")
_UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")
_TO_DEFINITION = re.compile(r"#(/(\$defs|definitions)/[^/%]+)?")
_BACKTRACKING = re.compile(r"\(\?<?[=!>(]|\\[1-9kgKG]|[*+?}]\+")
_TOKEN = re.compile(rf"{_BACKTRACKING.pattern}|\\.|\[(?:\\.|[^\\\[\]])*+\]|.", re.DOTALL)


class Cost:
    """Raises `ValueError` for a schema that would take too long to build."""

    def __init__(self, schema: JSONObject) -> None:
        levels, parts, objects = _survey(schema)
        if _unevaluated_depth(schema) > _MAX_UNEVALUATED:
            raise ValueError(f"The schema nests over {_MAX_UNEVALUATED} `unevaluated` keywords")
        targets = {*_references(node) for node in objects}
        patterns = Counter(pattern for node in objects for pattern in _patterns(node))
        # The pieces of a pattern around a lookaround are compiled one by one.
        self.patterns = sum(1 + p.count("(") * bool(_BACKTRACKING.search(p)) for p in patterns)
        if self.patterns > MAX_PATTERNS or sum(map(len, patterns)) > MAX_PATTERN_TEXT:
            raise ValueError(
                f"The schema has more than {MAX_PATTERNS} patterns, "
                f"or {MAX_PATTERN_TEXT} characters in them"
            )
        if (chain := (len(targets) + 1) * levels) > _MAX_CHAIN:
            raise ValueError(f"The schema has too many references ({len(targets)}) for its depth")
        slow = {pattern for pattern in patterns if _is_slow(pattern)}
        # By the property that they lie under, or under `None` if any text could meet them.
        self._slow: Counter[str | None] = Counter()
        if slow and all(map(_TO_DEFINITION.fullmatch, targets)):
            for node, path, _ in subschemas(schema):
                self._slow[path[-1] if path else None] += sum(p in slow for p in _patterns(node))
        elif slow:
            self._slow[None] = sum(patterns[pattern] for pattern in slow)
        breadth = parts
        with suppress(_Opaque, RecursionError):
            breadth = max(1, min(breadth, _breadth(schema)))
        self._max_size = _MAX_WORK // breadth if breadth > _NARROW else None
        # Only these two lead the validator deeper into a value than the schema itself goes.
        descends = targets or any(node.get("uniqueItems") for node in objects)
        height = max(min(breadth, chain) if targets else 0, _LEAST_HEIGHT)
        self._max_depth = _MAX_FRAMES // height if descends else None

    def refusal(self, value: Any) -> str | None:
        """Why `value` cannot be checked, or `None`."""
        if (depth := self._max_depth) and is_deeper(value, depth):
            return f"the schema is too complex to check a value more than {depth} levels deep"
        if self._max_size is not None:
            with suppress(EncodeError):  # The validator refuses such a value too.
                if len(codec.encode(value)) > (size := self._max_size):
                    return f"the schema is too complex to check a value of more than {size} bytes"
        if self._slow and self._pattern_work(value) > _MAX_PATTERN_WORK:
            return "a pattern of the schema needs backtracking, and the text has too many bytes"
        return None

    def _pattern_work(self, value: Any) -> int:
        work, stack = 0, [(value, self._slow[None])]
        while stack:
            node, patterns = stack.pop()
            if isinstance(node, str):
                work += patterns * max(len(node), _SHORT_TEXT) ** 2
            elif isinstance(node, dict):
                stack += [(key, patterns) for key in node]
                stack += [(item, patterns + self._slow[key]) for key, item in node.items()]
            elif isinstance(node, list | tuple):
                stack += [(item, patterns) for item in node]
        return work


def _survey(schema: JSONObject) -> tuple[int, int, list[JSONObject]]:
    """Its depth, its size and its objects. A reference can make a schema of any one of these."""
    parts, objects = 0, []
    for depth, level in enumerate(levels_of(schema), 1):
        if depth > MAX_DEPTH:
            raise ValueError(f"The schema is nested more than {MAX_DEPTH} levels deep")
        if (parts := parts + sum(map(len, level))) > MAX_PARTS:
            raise ValueError(f"The schema has more than {MAX_PARTS} parts")
        objects += [node for node in level if isinstance(node, dict)]
    return depth, parts, objects


def _unevaluated_depth(node: Any) -> int:
    has_one = isinstance(node, dict) and not node.keys().isdisjoint(_UNEVALUATED)
    return has_one + max(map(_unevaluated_depth, members(node)), default=0)


def _references(node: JSONObject) -> list[str]:
    return [ref for key in REFERENCES if isinstance(ref := node.get(key), str)]


def _patterns(node: JSONObject) -> list[str]:
    by_name = node.get("patternProperties")
    found = [node.get("pattern"), *(by_name if isinstance(by_name, dict) else ())]
    return [pattern for pattern in found if isinstance(pattern, str)]


def _is_slow(pattern: str) -> bool:
    """Whether matching may backtrack, or track thousands of places in the pattern at once."""
    is_at_start = pattern.startswith("^")
    repeats = re.findall(r"(\)?)\{(?:[0-9]*,)?0*([0-9]{1,9})[0-9]*,?\}", pattern)
    states = sum(int(count) for group, count in repeats if not group) or 1
    states *= math.prod(int(count) or 1 for group, count in repeats if group)
    if states > 1000 and not (is_at_start and len(re.findall("[*+?{|]", pattern)) == 1):
        return True
    # Lookaheads right after `^` run only once. Validators of e-mail addresses have them.
    depth, has_choice, has_lookahead = 0, False, False
    for token in _TOKEN.findall(pattern)[is_at_start:]:
        if is_at_start and not depth and token in ("(?=", "(?!"):
            has_lookahead = True
        elif _BACKTRACKING.fullmatch(token):
            return True
        elif not depth:
            is_at_start = False
            has_choice |= token == "|"
        depth += token.startswith("(") - (token == ")")
    return has_choice and has_lookahead


class _Opaque(Exception):
    """The schema has references that only the validator can follow."""


def _breadth(root: JSONObject) -> int:
    """Alternatives add up, while a member of a value meets only its own subschema."""
    known: dict[str, int] = {}

    def follow(ref: str) -> int:
        if ref not in known:
            if "%" in ref or (target := resolve(root, ref)) is None:
                raise _Opaque
            known[ref] = 1
            known[ref] = of(target)
        return known[ref]

    def of(node: Any) -> int:
        if not isinstance(node, dict):
            return max(map(of, members(node)), default=1)
        if node is not root and ("$id" in node or "id" in node):
            raise _Opaque
        apart, together = [*members(node.get("properties"))], []
        for key, value in node.items():
            if key in _FOR_ITEMS or key in _FOR_THE_REST:
                apart.append(value)
            elif key in _ALWAYS_APPLIED:
                together.append(value)
            elif key in _ALL_APPLIED or key == "dependentRequired":
                together += members(value)
            elif key == "enum":
                together += [None for item in members(value) if not isinstance(item, str)]
        return of(apart) + sum(map(of, together)) + sum(map(follow, _references(node)))

    return of(root)
