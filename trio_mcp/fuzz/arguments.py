"""The search of one subject's arguments, in one era.

Plain values come first, and show how long a call takes. Then each argument goes to its edges, one
call at a time, which shows what is too costly to send again. After that the subject's plan is mixed
with random values, without end. The outcome of each case is sent back into the generator.
"""

import itertools
import math
from collections.abc import Generator, Iterator
from typing import Any

from .case import ABSENT, Case, Path, Writer, put, step, walk
from .generate import DURATION
from .session import Outcome
from .subjects import COMPLETE, Subject
from .values import MISFITS, Dice, magnitude

Source = Generator[Case, Outcome]

_PACK = 24
# Tried first on an argument that may be a time, in seconds or in milliseconds.
_DURATIONS = (0.03, 0.3, 1, 30, 300)


class ArgumentSearch:
    def __init__(self, subject: Subject, writer: Writer, dice: Dice) -> None:
        self.subject, self.writer, self.dice = subject, writer, dice

    def cases(self, timeout: float, pack: bool) -> Source:
        """With `pack`, random cases of a quick subject go several to a write."""
        yield from self._first_calls(timeout)
        yield from self._offers()
        yield from self._durations()
        self.subject.timed = True
        yield from self._edges()
        yield from self._mixture(pack)

    def _first_calls(self, timeout: float) -> Source:
        subject = self.subject
        for base in subject.bases if subject.latency is None else subject.bases[:1]:
            # Whether it is stuck or only slow can wait until everything else has had its turn.
            for needs in (timeout,) if subject.stuck else (None, timeout):
                outcome = yield self._case(base, needs)
                silent = any(violation.is_silence for violation in outcome.violations)
                subject.stuck = outcome.broke and silent and subject.latency is None
                if not subject.stuck:
                    break
            if not outcome.broke:
                subject.latency = min(subject.latency or math.inf, outcome.seconds)
                subject.study(base, outcome, self.dice)
        if not subject.timed and (subject.latency or 0) > 0.2:
            subject.note_slow(base, outcome)

    def _offers(self) -> Source:
        """An empty prefix asks for all that there is, for the prompt or template to use."""
        if self.subject.method == COMPLETE:
            for name in self.subject.offered:
                yield from self._edge((), {"name": name, "value": ""})

    def _durations(self) -> Source:
        subject = self.subject
        for name, node in subject.node.branches[0].members.items():
            for value in _DURATIONS if DURATION.search(name) and node.branches[0].is_number else ():
                arguments = subject.bases[-1] | {name: value}
                if subject.admits(arguments) and subject.latency:
                    yield from self._edge((name,), arguments)

    def _edges(self) -> Source:
        subject = self.subject
        for path, arguments in subject.plan.edges:
            if subject.limits.admit(arguments):
                outcome = yield from self._edge(path, arguments)
                if len(path) == 1 and not outcome.broke and subject.is_valid(arguments):
                    subject.plan.safe.setdefault(path, []).append(_at(arguments, path))

    def _edge(self, path: Path, arguments: Any) -> Generator[Case, Outcome, Outcome]:
        """Make one call, and blame the value at `path` for any harm or cost."""
        subject, value = self.subject, _at(arguments, path)
        outcome = yield self._case(arguments)
        if outcome.broke and path:
            stalls = any(violation.check != "crash" for violation in outcome.violations)
            subject.limits.ban(path, value, stalls)
        elif path and (size := magnitude(value)) and subject.is_costly(outcome):
            # A busy machine is slow only now and then.
            if not DURATION.search(str(path[-1])):
                outcome = yield self._case(arguments)
            if subject.is_costly(outcome):
                subject.limits.cap(path, size / 10)
                subject.note_slow(arguments, outcome)
        subject.study(arguments, outcome, self.dice)
        return outcome

    def _mixture(self, pack: bool) -> Source:
        subject, dice = self.subject, self.dice
        # Edges that the other era has seen are sent again, but without the time to study them.
        again = [arguments for _, arguments in subject.node.variations() if subject.calibrated]
        pairs = filter(subject.is_valid, subject.plan.pairs(dice))
        rote = [subject.plan.sweep] * 5 + [pairs, iter(again)]
        subject.calibrated = True
        while True:
            count = _PACK if pack and subject.is_quick and dice.random() < 0.7 else 1
            drawn = [self._draw(rote) for _ in range(count)]
            requests = [self._request(arguments) for arguments in drawn]
            outcome = yield Case([step(*requests)], needs=subject.needs, packed=count > 1)
            pack &= not outcome.broke
            if not (outcome.broke or subject.is_costly(outcome)):
                calls = {sent.id: sent for sent in outcome.sents}
                for arguments, request in zip(drawn, requests, strict=True):
                    subject.learn(arguments, calls.get(request["id"]), dice)

    def _draw(self, rote: list[Iterator[Any]]) -> Any:
        arguments = next(self.dice.pick(rote), ABSENT) if self.dice.random() < 0.8 else ABSENT
        for _ in range(30):
            if arguments is not ABSENT and self.subject.limits.admit(arguments):
                return arguments
            arguments = self._random()
        return self.subject.bases[0]

    def _random(self) -> Any:
        subject, dice = self.subject, self.dice
        # Texts that are all numerals, or all known words, get past checks that stop a mixture.
        dice.family = dice.random() if dice.random() < 0.3 else None
        roll, arguments = dice.random(), subject.node.random(dice)
        dice.family = None
        if not isinstance(arguments, dict):
            return subject.bases[0]
        for name, values in subject.offered.items() if subject.method != COMPLETE else ():
            if values and name in arguments and dice.random() < 0.4:
                arguments = arguments | {name: dice.pick(values)}
        if roll < 0.3 and (subject.corpus or len(subject.bases) > 2):
            # Keep most of what reached a new kind of reply: the next one may lie just past it.
            kept = dice.pick(subject.corpus or subject.bases)
            return kept | {name: v for name, v in arguments.items() if dice.random() < 0.4}
        if roll < 0.42 and arguments:
            path, _ = dice.pick(list(itertools.islice(walk(arguments), 1, 50)))
            return put(arguments, path, dice.pick((*MISFITS, dice.anything())))
        return arguments

    def _request(self, arguments: Any) -> dict[str, Any]:
        progress = not self.subject.timed or self.writer.next_id() % 3 > 0
        return self.subject.request(self.writer, arguments, progress=progress)

    def _case(self, arguments: Any, needs: float | None = None) -> Case:
        return Case([step(self._request(arguments))], needs=needs or self.subject.needs)


def _at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value
