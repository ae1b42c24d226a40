"""Tools, prompts, templates and completions as things to call with generated arguments.

Each is searched in the same order: plain values, one argument at an edge, pairs of edges, and
then random values without end. The search learns as it goes which values are expensive, so that
a tool which sleeps for as long as it is told cannot use up the run.
"""

import itertools
import math
import re
from collections.abc import Callable, Generator, Iterator
from typing import Any
from urllib.parse import quote

import jsonschema_rs

from . import handles
from .case import ABSENT, Case, Path, Writer, dig, encode, put, step, walk
from .catalog import Catalog
from .expect import Sent
from .generate import DURATION, MALFORMED, Compiler, Node, UnusableSchema, solve
from .session import Outcome
from .values import CHARACTERS, CONSTANTS, MISFITS, Dice, harmless, magnitude

Source = Generator[Case, Outcome, None]

COSTLY_SECONDS = 0.15
COSTLY_BYTES = 2 * 2**20
_EXPRESSION = re.compile(r"\{([+#./;?&]?)([^{}]*)\}")
_WORD = re.compile(r"[\w][\w.:/@+-]{0,60}\w|\w")
_MAX_WORDS = 600
_MAX_PAIRS = 1500
_MAX_OFFERED = 200
_COMPLETE = "completion/complete"
_PACK = 24
_SPAN = 1100
# Tried first on an argument that may be a time, in seconds or in milliseconds.
_DURATIONS = (0.03, 0.3, 1, 30, 300)


class Subject:
    def __init__(
        self, method: str, name: str, schema: Any, params: Callable[[Any], dict[str, Any]]
    ) -> None:
        self.method, self.name, self.schema, self._params = method, name, schema, params
        self.validator: jsonschema_rs.Validator | None = None
        self.read_only = True
        self.words: list[str] = []
        self.numbers: list[float] = []
        self.ready = False
        # Whether it is known by now which values are expensive.
        self.calibrated = False
        self.gives_handles = False
        # Whether the search by rote has covered its main range, and only luck is left.
        self.swept = False
        # Whether its first calls have shown how long it takes, or have got no answer.
        self.timed = self.stuck = False
        # Seconds that a plain call takes, once known.
        self.latency: float | None = None
        # Arguments that were served, one set for each kind of reply.
        self.corpus: list[Any] = []
        # Arguments with which the call runs long enough to be cancelled, or asks a question.
        self.slow: tuple[Any, float] | None = None
        self.asking: Any = ABSENT
        # The small, served arguments that took longest without being costly, and how long.
        self.longest: tuple[Any, float] | None = None
        # What completion has offered for each argument.
        self.offered: dict[str, list[str]] = {}
        self._replies: set[bytes] = set()
        self._singles: dict[Path, list[Any]] = {}
        self._caps: dict[Path, float] = {}
        self._banned: dict[Path, list[Any]] = {}

    def prepare(self, seed: int) -> None:
        """Compile the schema. Slow for some, so it runs in a thread."""
        try:
            self.node = Compiler(self.schema, seed).node(self.schema)
            dice = Dice(seed, self.name, [], [])
            guesses = [self.node.simple(False), self.node.simple(True)]
            guesses += [
                self.node.random(dice) for _ in range(300 * (not self.is_valid(guesses[0])))
            ]
        except MALFORMED as error:
            raise UnusableSchema(f"it is malformed ({error!r})") from None
        except RecursionError:
            raise UnusableSchema("it nests too deeply") from None
        self.bases = [guess for guess in guesses if self.is_valid(guess)][:2]
        self.bases = self.bases or [v for v in solve(self.schema, seed) if self.is_valid(v)][:8]
        if not self.bases:
            raise UnusableSchema("no value that it allows was found")
        self._variations = self.node.variations()
        self._sweep = self._first_sweep()
        self.ready = True

    def _first_sweep(self) -> Iterator[Any]:
        for count, arguments in enumerate(_sweep(self.bases[-1], self.node)):
            self.swept = count > _SPAN
            yield arguments
        self.swept = True

    def is_valid(self, arguments: Any) -> bool:
        try:
            valid = self.validator is None or self.validator.is_valid(arguments)
        except ValueError:
            return False
        return valid and isinstance(arguments, dict)

    @property
    def is_quick(self) -> bool:
        return self.timed and self.latency is not None and self.latency < COSTLY_SECONDS / 3

    def request(self, writer: Writer, arguments: Any, **options: Any) -> dict[str, Any]:
        return writer.request(self.method, self._params(arguments), **options)

    def example(self, dice: Dice) -> Any:
        """Arguments that are known to be served quickly, if any are."""
        return dice.pick(self.corpus or self.bases[:1])

    def admits(self, arguments: Any) -> bool:
        if not (self._caps or self._banned):
            return True
        # Sizes multiply, as a count of copies does with the length of what is copied.
        work, most = max(1, len(encode(arguments)) / 200), 0.0
        for path, value in walk(arguments):
            key = _general(path)
            if value in self._banned.get(key, ()):
                return False
            if cap := self._caps.get(key):
                if (size := magnitude(value)) >= cap:
                    return False
                if size > 1 and not isinstance(value, list) and len(str(value)) < 50:
                    work, most = work * size, max(most, cap)
        return not most or work < most

    def search(self, writer: Writer, dice: Dice, timeout: float, pack: bool) -> Source:
        """With `pack`, random cases of a quick subject go several to a write."""
        yield from self._first_calls(writer, dice, timeout)
        # An empty prefix asks for all that there is, for the prompt or template to use.
        for name in self.offered if self.method == _COMPLETE else ():
            yield from self._edge(writer, dice, (), {"name": name, "value": ""})
        for name, node in self.node.branches[0].members.items():
            for value in _DURATIONS if DURATION.search(name) and node.branches[0].is_number else ():
                arguments = self.bases[-1] | {name: value}
                if self.is_valid(arguments) and self.admits(arguments) and self.latency:
                    yield from self._edge(writer, dice, (name,), arguments)
        self.timed = True
        # The second era goes on from where the first one stopped.
        for path, arguments in self._variations:
            if self.admits(arguments):
                outcome = yield from self._edge(writer, dice, path, arguments)
                value = _at(arguments, path)
                if len(path) == 1 and not outcome.broke and self.is_valid(arguments):
                    self._singles.setdefault(path, []).append(value)
        # Edges that the other era has seen are sent again, but without the time to study them.
        again = (arguments for _, arguments in self.node.variations() if self.calibrated)
        plans = [self._sweep, self._pairs(self._singles, dice), iter([*again])]
        self.calibrated = True
        packing = pack
        while True:
            count = _PACK if packing and self.is_quick and dice.random() < 0.7 else 1
            drawn = [self._draw(plans, dice) for _ in range(count)]
            requests = [self._request(writer, arguments) for arguments in drawn]
            outcome = yield Case([step(*requests)], needs=self._needs, packed=count > 1)
            packing &= not outcome.broke
            if not (outcome.broke or self._is_costly(outcome)):
                calls = {sent.id: sent for sent in outcome.sents}
                for arguments, request in zip(drawn, requests, strict=True):
                    self._learn(arguments, calls.get(request["id"]), dice)

    def _first_calls(self, writer: Writer, dice: Dice, timeout: float) -> Source:
        for base in self.bases if self.latency is None else self.bases[:1]:
            # Whether it is stuck or only slow can wait until everything else has had its turn.
            for needs in (timeout,) if self.stuck else (None, timeout):
                outcome = yield self._case(writer, base, needs)
                silent = any(violation.is_silence for violation in outcome.violations)
                self.stuck = outcome.broke and silent and self.latency is None
                if not self.stuck:
                    break
            if not outcome.broke:
                self.latency = min(self.latency or math.inf, outcome.seconds)
                self._study(base, outcome, dice)
        if not self.timed and (self.latency or 0) > 0.2:
            self._note_slow(base, outcome)

    def _draw(self, plans: list[Iterator[Any]], dice: Dice) -> Any:
        arguments = (
            next(dice.pick(plans[:1] * 4 + plans), ABSENT) if dice.random() < 0.8 else ABSENT
        )
        for _ in range(30):
            if arguments is not ABSENT and self.admits(arguments):
                return arguments
            arguments = self._random(dice)
        return self.bases[0]

    @property
    def _needs(self) -> float:
        return 2 * (self.latency or 0)

    def _request(self, writer: Writer, arguments: Any) -> dict[str, Any]:
        return self.request(writer, arguments, progress=not self.timed or writer.next_id() % 3 > 0)

    def _case(self, writer: Writer, arguments: Any, needs: float | None = None) -> Case:
        return Case([step(self._request(writer, arguments))], needs=needs or self._needs)

    def _is_costly(self, outcome: Outcome) -> bool:
        limit = COSTLY_SECONDS + 1.5 * (self.latency or 0)
        return outcome.seconds > limit or any(s.size > COSTLY_BYTES for s in outcome.sents)

    def _edge(
        self, writer: Writer, dice: Dice, path: Path, arguments: Any
    ) -> Generator[Case, Outcome, Outcome]:
        outcome = yield self._case(writer, arguments)
        key, value = _general(path), _at(arguments, path)
        size = magnitude(value)
        if outcome.broke and path:
            # One bad value may be a hole, with more to find beyond it. Three are a wall.
            self._banned.setdefault(key, []).append(value)
            stalls = any(v.check != "crash" for v in outcome.violations)
            if size > 1 and len(self._banned[key]) >= (2 if stalls else 3):
                self._caps[key] = size
        elif path and size and self._is_costly(outcome):
            # A busy machine is slow only now and then.
            if not DURATION.search(str(path[-1])):
                outcome = yield self._case(writer, arguments)
            if self._is_costly(outcome):
                self._caps[key] = size / 10
                self._note_slow(arguments, outcome)
        self._study(arguments, outcome, dice)
        return outcome

    def _pairs(self, singles: dict[Path, list[Any]], dice: Dice) -> Iterator[Any]:
        """Every two arguments at their outermost values, the rest plain or at an edge too."""
        ends = {
            path: [ABSENT, *values[:6], *values[6:][-3:], *_extremes(values)]
            for path, values in singles.items()
        }
        pairs = [
            (first, a, second, b)
            for first, second in itertools.islice(itertools.combinations(ends, 2), 200)
            for a in ends[first]
            for b in ends[second]
        ]
        dice.shuffle(pairs)
        for first, a, second, b in pairs[:_MAX_PAIRS]:
            arguments = self.bases[-1]
            for path in ends if dice.random() < 0.5 else ():
                arguments = put(arguments, path, dice.pick(ends[path][1:]))
            if self.is_valid(arguments := put(put(arguments, first, a), second, b)):
                yield arguments

    def _random(self, dice: Dice) -> Any:
        # Texts that are all numerals, or all known words, get past checks that stop a mixture.
        dice.family = dice.random() if dice.random() < 0.3 else None
        roll, arguments = dice.random(), self.node.random(dice)
        dice.family = None
        if not isinstance(arguments, dict):
            return self.bases[0]
        for name, values in self.offered.items() if self.method != _COMPLETE else ():
            if values and name in arguments and dice.random() < 0.4:
                arguments = arguments | {name: dice.pick(values)}
        if roll < 0.3 and (self.corpus or len(self.bases) > 2):
            # Keep most of what reached a new kind of reply: the next one may lie just past it.
            kept = dice.pick(self.corpus or self.bases)
            return kept | {name: v for name, v in arguments.items() if dice.random() < 0.4}
        if roll < 0.42 and arguments:
            path, _ = dice.pick(list(itertools.islice(walk(arguments), 1, 50)))
            return put(arguments, path, dice.pick((*MISFITS, dice.anything())))
        return arguments

    def _study(self, arguments: Any, outcome: Outcome, dice: Dice) -> None:
        if outcome.broke or not outcome.sents:
            return
        if self.asking is ABSENT and any(s.rounds or s.flaw == "a response" for s in outcome.sents):
            self.asking = arguments
        if not self._is_costly(outcome):
            self._learn(arguments, call := outcome.first, dice)
            served = call.result and not dig(call.result, "isError") and not call.flaw
            small = call.size + len(call.message.data) < 10_000
            if served and small and outcome.seconds > (self.longest or (None, 0))[1]:
                self.longest = arguments, outcome.seconds

    def _learn(self, arguments: Any, call: Sent | None, dice: Dice) -> None:
        if not (call and call.response) or call.flaw or call.barrier or call.size > 20_000:
            return
        values = dig(call.result, "completion", "values")
        if self.method == _COMPLETE and isinstance(values, list):
            known = self.offered.get(str(dig(arguments, "name")), [])
            new = [v for v in values if isinstance(v, str) and v not in known and harmless(v)]
            known += new[: _MAX_OFFERED - len(known)]
        # Replies that are all different say nothing about the paths that were taken.
        if len(self._replies) > 60:
            return
        reply = dig(call.result, "content") or call.result or call.response.get("error")
        said = [part for _, part in walk(reply) if isinstance(part, str)]
        kind = _kind(" ".join(said), arguments)
        if kind not in self._replies or dice.random() < 0.02:
            self.hear(_without_echoes(" ".join(said), arguments))
        if kind not in self._replies:
            self._replies.add(kind)
            served = call.result and not dig(call.result, "isError")
            if served and len(call.message.data) < 2000 and self.is_valid(arguments):
                self.corpus.append(arguments)
                handle = handles.find(call)
                self.gives_handles |= handle is not None and str(handle) not in str(arguments)

    def _note_slow(self, arguments: Any, outcome: Outcome) -> None:
        small = all(sent.size + len(sent.message.data) < 10_000 for sent in outcome.sents)
        if small and 0.2 < outcome.seconds < 3 and not outcome.broke and self.is_valid(arguments):
            self.slow = self.slow or (arguments, outcome.seconds)

    def hear(self, text: str) -> None:
        """Keep the server's own words, since handles and magic values are found among them."""
        for word in _WORD.findall(text[:2000]):
            if word not in self.words and harmless(word):
                self.words.append(word)
                if word.isascii() and word.isdigit() and len(word) < 19:
                    self.numbers.append(int(word))
        del self.words[_MAX_WORDS // 2 : -_MAX_WORDS // 2]
        del self.numbers[_MAX_WORDS // 2 : -_MAX_WORDS // 2]


def _sweep(base: dict[str, Any], node: Node) -> Iterator[Any]:
    """Every small number and length, and every odd character at each end of a text.

    All arguments move together, which also makes them equal, and then each moves alone.
    """
    members = node.branches[0].members
    free = [name for name in base if name in members and not members[name].branches[0].choices]
    numbers = [
        name for name in free if type(base[name]) in (int, float) and not DURATION.search(name)
    ]
    texts = [name for name in free if base[name] == "a"]
    lists = [name for name in free if isinstance(base[name], list) and len(base[name]) == 1]
    odd = [text for c in CHARACTERS for text in (f"a{c}", f"{c}a", c + c) if harmless(text)]

    def values(name: str) -> Iterator[Any]:
        if name in numbers:
            branch = members[name].branches[0]
            first = int(max(min(branch.high, 0), branch.low))
            span = itertools.chain(range(first, first + _SPAN), range(first - 1, first - 130, -1))
            return (n for n in span if branch.low <= n <= branch.high)
        lengths = (base[name] * n for n in range(300 if name in texts else 70))
        return itertools.chain(odd if name in texts else (), lengths)

    names = numbers + texts + lists
    for group in [names, *([name] for name in names if len(names) > 1)]:
        for row in itertools.zip_longest(*map(values, group)):
            yield base | {name: v for name, v in zip(group, row, strict=True) if v is not None}
    for number, name in itertools.product(CONSTANTS, numbers):
        if members[name].branches[0].low <= number <= members[name].branches[0].high:
            yield base | {name: number}


def _without_echoes(reply: str, arguments: Any) -> str:
    for value in arguments.values() if isinstance(arguments, dict) else ():
        if isinstance(value, str) and len(value) > 1:
            reply = reply.replace(value, "")
    return reply


def _kind(reply: str, arguments: Any) -> bytes:
    """What is left of a reply without numbers and echoes: a stand-in for code coverage."""
    return encode(re.findall(r"[A-Za-z_]{3,}", _without_echoes(reply, arguments))[:12])


def _general(path: Path) -> Path:
    return tuple(0 if isinstance(key, int) else key for key in path)


def _at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def _extremes(values: list[Any]) -> list[Any]:
    numbers = [value for value in values if type(value) in (int, float)]
    # Prompts and templates get their numbers as text.
    numerals = [text for text in ("-1", "0", "1") if text in values]
    return [min(numbers), max(numbers)] if numbers else numerals


def _strings(names: list[Any], required: list[Any]) -> dict[str, Any]:
    properties = {str(name): {"type": "string"} for name in names}
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | {"required": [str(name) for name in required]}


def _variables(template: str) -> list[str]:
    names = (name for _, listed in _EXPRESSION.findall(template) for name in listed.split(","))
    return [re.sub(r"\*|:\d+", "", name) for name in names]


def _expand(template: str, values: Any) -> str:
    """Like RFC 6570, but a value's own percent signs stay, so that bad escapes get through."""

    def one(match: re.Match[str]) -> str:
        operator, parts = match[1], []
        for name in _variables(match[0]):
            if name in values:
                safe = "%/" if operator in ("+", "#") else "%"
                text = quote(str(values[name]), safe, errors="surrogatepass")
                parts.append(f"{name}={text}" if operator in ("?", "&", ";") else text)
        joint = {"?": "&", "": ",", "+": ",", "#": ","}.get(operator, operator)
        return (operator.strip("+") if parts else "") + joint.join(parts)

    return _EXPRESSION.sub(one, template)


def find_subjects(catalog: Catalog, known: list[Subject]) -> list[Subject]:
    """Those that are `known` from the other era are used again, with all that they have learnt."""
    found: list[Subject] = []
    same = {(subject.method, subject.name): subject for subject in known}

    def add(method: str, name: str, schema: Any, params: Callable[[Any], Any]) -> Subject:
        subject = same.get((method, name))
        if subject is None or subject.schema != schema:
            subject = Subject(method, name, schema, params)
        found.append(subject)
        return subject

    def named(name: str) -> Callable[[Any], Any]:
        return lambda arguments: {"name": name, "arguments": arguments}

    def completing(user: Subject, reference: dict[str, str], names: list[Any]) -> None:
        if catalog.capabilities.get("completions") is not None and names:
            schema = _strings(["value"], ["value", "name"])
            schema["properties"]["name"] = {"enum": [*names, "unknown", "constructor"]}
            source = add(_COMPLETE, user.name, schema, lambda a: {"ref": reference, "argument": a})
            source.offered = user.offered = user.offered or {str(name): [] for name in names}

    def reading(template: str) -> Callable[[Any], Any]:
        return lambda values: {"uri": _expand(template, values)}

    for name, tool in catalog.tools.items():
        if name not in catalog.skipped:
            schema = tool.get("inputSchema")
            schema = {"type": "object"} | (schema if isinstance(schema, dict) else {})
            subject = add("tools/call", name, schema, named(name))
            subject.validator = catalog.inputs.get(name)
            subject.read_only = catalog.is_read_only(name)
    for name, prompt in catalog.items["prompts/list"].items():
        arguments = prompt["arguments"] if isinstance(prompt.get("arguments"), list) else []
        names = [dig(argument, "name") for argument in arguments]
        required = [dig(argument, "name") for argument in arguments if dig(argument, "required")]
        subject = add("prompts/get", name, _strings(names, required), named(name))
        completing(subject, {"type": "ref/prompt", "name": name}, names)
    for template in catalog.items["resources/templates/list"]:
        names = _variables(template)
        subject = add("resources/read", template, _strings(names, names), reading(template))
        completing(subject, {"type": "ref/resource", "uri": template}, names)
    if uris := list(catalog.items["resources/list"])[:200]:
        schema = _strings([], ["uri"]) | {"properties": {"uri": {"enum": uris}}}
        add("resources/read", "listed resources", schema, lambda a: {"uri": a.get("uri", "")})

    # One vocabulary for all, so that what one tool returns can be passed to another.
    words: list[str] = []
    numbers: list[float] = []
    for subject in found:
        subject.words, subject.numbers = words, numbers
    for items in catalog.items.values():
        for path, part in walk(list(items.values())[:200]) if found else ():
            if isinstance(part, str) and path[-1] in ("name", "description", "uri", "title"):
                found[0].hear(part)
    return found
