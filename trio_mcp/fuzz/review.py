"""Checks that look back over a whole case."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .case import CALLS, dig, encode
from .catalog import Catalog
from .checks import Violation
from .expect import Sent

# Servers may coerce a type or ignore an extra member. These keywords leave no such room.
_FIRM = {"required", "enum", "const", "pattern", "minimum", "maximum", "minItems", "maxItems"}
_FIRM |= {"exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"}


@dataclass(frozen=True)
class Call:
    """A finished tool call, prompt or resource read, as an invariant sees it.

    `name` is a URI for a resource. `valid` says whether a tool's `inputSchema` allows
    `arguments`. Exactly one of `result` and `error` is set, to the JSON that the server sent.
    """

    method: str
    name: str
    arguments: dict[str, Any]
    valid: bool
    result: Any
    error: Any

    @property
    def succeeded(self) -> bool:
        return self.result is not None and not dig(self.result, "isError")


Invariant = Callable[[Call], object]
_PLAIN = {"name", "uri", "arguments", "_meta"}


def review(
    sents: list[Sent], catalog: Catalog, invariants: Sequence[Invariant], tally: Counter[str]
) -> Iterator[Violation]:
    calls = [
        sent
        for sent in sents
        if sent.method in CALLS
        and sent.response
        and not (sent.flaw or sent.refusal or sent.message.headers or sent.cancelled)
        and dig(sent.result, "resultType") != "input_required"
    ]
    for sent in calls:
        assert sent.response is not None
        arguments = sent.params.get("arguments", {})
        validator = catalog.inputs.get(sent.name) if sent.method == "tools/call" else None
        valid = validator is None or validator.is_valid(arguments)
        name = sent.name or sent.params.get("uri", "")
        call = Call(sent.method, name, arguments, valid, sent.result, sent.response.get("error"))
        tally["valid" if valid else "invalid"] += 1
        tally[f"served {sent.subject}"] += call.succeeded
        if validator and not valid and call.succeeded:
            errors = list(validator.iter_errors(arguments))
            if all(e.schema_path[-1] in _FIRM and e.instance is not None for e in errors):
                detail = f"The call succeeded although {errors[0].message[:200]}."
                yield Violation("input-validation", sent.name, detail, sent)
        # A refusal that another field may have earned says nothing about the arguments.
        is_beside_the_point = call.error is not None and sent.params.keys() - _PLAIN
        for invariant in () if is_beside_the_point else invariants:
            try:
                if invariant(call) is False:
                    raise AssertionError
            except AssertionError as error:
                cause = f"{getattr(invariant, '__name__', 'invariant')} on {sent.subject}"
                yield Violation("invariant", cause, str(error) or "It does not hold.", sent)
    if len(calls) > 8:
        yield from _crossed(calls)


def _crossed(calls: list[Sent]) -> Iterator[Violation]:
    """Find a concurrent call that got the result which another one gets, every time, alone."""
    alone: defaultdict[bytes, list[bytes]] = defaultdict(list)
    together = []
    for sent in calls:
        question = encode({key: v for key, v in sent.params.items() if key != "_meta"})
        parts = ("content", "structuredContent", "contents", "messages")
        answer = encode([dig(sent.result, part) for part in parts])
        if sent.alone:
            alone[question].append(answer)
        elif sent.served:
            together.append((sent, question, answer))
    if len(alone) < 4 or any(len(seen) < 2 or len(set(seen)) > 1 for seen in alone.values()):
        return
    owners = {seen[0]: question for question, seen in alone.items()}
    for sent, question, answer in together if len(owners) == len(alone) else ():
        if question in alone and owners.get(answer, question) != question:
            detail = f"Run beside others, {question[:150]!r} got the result of another request."
            yield Violation("wrong-answer", sent.subject, detail, sent, doubtful=True)
