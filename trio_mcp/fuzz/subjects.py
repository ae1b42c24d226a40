"""A subject is a tool, prompt, template or completion: something to call with arguments.

It holds what is known about it: from its schema, which arguments are valid, and from its replies,
which are served, slow or answered with a question. `arguments` makes the calls that teach it, and
the other sources of cases draw on what it has learnt.
"""

import re
from collections.abc import Callable
from typing import Any

import jsonschema_rs

from . import handles
from .case import ABSENT, Writer, dig, encode, walk
from .expect import RESPONSE, Sent
from .generate import MALFORMED, Compiler, UnusableSchema, solve
from .limits import Limits
from .plan import Plan
from .session import Outcome
from .values import Dice, harmless
from .vocabulary import Vocabulary

COMPLETE = "completion/complete"
COSTLY_SECONDS = 0.15
COSTLY_BYTES = 2 * 2**20
_MAX_OFFERED = 200


class Subject:
    def __init__(
        self, method: str, name: str, schema: Any, params: Callable[[Any], dict[str, Any]]
    ) -> None:
        self.method, self.name, self.schema, self._params = method, name, schema, params
        self.validator: jsonschema_rs.Validator | None = None
        self.read_only = True
        self.vocabulary = Vocabulary()
        self.limits = Limits()
        self.ready = False
        # Whether it is known by now which values are expensive.
        self.calibrated = False
        self.gives_handles = False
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
        self.plan = Plan(self.node, self.bases[-1])
        self.ready = True

    def is_valid(self, arguments: Any) -> bool:
        try:
            valid = self.validator is None or self.validator.is_valid(arguments)
        except ValueError:
            return False
        return valid and isinstance(arguments, dict)

    def admits(self, arguments: Any) -> bool:
        """Whether they are valid, and not known to be costly or harmful."""
        return self.is_valid(arguments) and self.limits.admit(arguments)

    @property
    def is_quick(self) -> bool:
        return self.timed and self.latency is not None and self.latency < COSTLY_SECONDS / 3

    @property
    def needs(self) -> float:
        """Seconds to allow for a call."""
        return 2 * (self.latency or 0)

    def request(self, writer: Writer, arguments: Any, **options: Any) -> dict[str, Any]:
        return writer.request(self.method, self._params(arguments), **options)

    def example(self, dice: Dice) -> Any:
        """Arguments that are known to be served quickly, if any are."""
        return dice.pick(self.corpus or self.bases[:1])

    def is_costly(self, outcome: Outcome) -> bool:
        limit = COSTLY_SECONDS + 1.5 * (self.latency or 0)
        return outcome.seconds > limit or any(s.size > COSTLY_BYTES for s in outcome.sents)

    def study(self, arguments: Any, outcome: Outcome, dice: Dice) -> None:
        """Learn from a call that was sent alone, so that its time and questions are its own."""
        if outcome.broke or not outcome.sents:
            return
        if self.asking is ABSENT and any(s.rounds or s.flaw == RESPONSE for s in outcome.sents):
            self.asking = arguments
        if not self.is_costly(outcome):
            self.learn(arguments, call := outcome.first, dice)
            usable = call.served and not call.flaw and _is_small(call)
            if usable and outcome.seconds > (self.longest or (None, 0))[1]:
                self.longest = arguments, outcome.seconds

    def learn(self, arguments: Any, call: Sent | None, dice: Dice) -> None:
        """Keep what a reply offers, and the arguments if it is a new kind of reply."""
        if not (call and call.response) or call.flaw or call.barrier or call.size > 20_000:
            return
        values = dig(call.result, "completion", "values")
        if self.method == COMPLETE and isinstance(values, list):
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
            self.vocabulary.hear(_without_echoes(" ".join(said), arguments))
        if kind not in self._replies:
            self._replies.add(kind)
            if call.served and len(call.message.data) < 2000 and self.is_valid(arguments):
                self.corpus.append(arguments)
                handle = handles.find(call)
                self.gives_handles |= handle is not None and str(handle) not in str(arguments)

    def note_slow(self, arguments: Any, outcome: Outcome) -> None:
        small = all(map(_is_small, outcome.sents))
        if small and 0.2 < outcome.seconds < 3 and not outcome.broke and self.is_valid(arguments):
            self.slow = self.slow or (arguments, outcome.seconds)


def _is_small(sent: Sent) -> bool:
    return sent.size + len(sent.message.data) < 10_000


def _without_echoes(reply: str, arguments: Any) -> str:
    for value in arguments.values() if isinstance(arguments, dict) else ():
        if isinstance(value, str) and len(value) > 1:
            reply = reply.replace(value, "")
    return reply


def _kind(reply: str, arguments: Any) -> bytes:
    """What is left of a reply without numbers and echoes: a stand-in for code coverage."""
    return encode(re.findall(r"[A-Za-z_]{3,}", _without_echoes(reply, arguments))[:12])
