"""Smaller versions of a list of cases, the boldest first."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from .case import ABSENT, Case, Message, Step, encode, put, walk
from .generate import DURATION
from .values import harmless

# Changing these would make it another request altogether.
_FIXED = {("id",), ("jsonrpc",), ("method",), ("params", "name"), ("params", "requestId")}
_MAX_PARTS = 150


def _fewer[T](items: list[T]) -> Iterator[list[T]]:
    """`items` without one half, then without one quarter, and so on."""
    size = (len(items) + 1) // 2
    while len(items) > 1 and size:
        for start in range(0, len(items), size):
            yield items[:start] + items[start + size :]
        size //= 2


def _simpler(value: Any) -> Iterator[Any]:
    if isinstance(value, bool) or value is None:
        return
    if isinstance(value, int | float):
        for number in (0, 1, int(value), *(int(value) - int(value) // 2**n for n in (1, 2, 4))):
            if abs(number) < abs(value):
                yield number
    elif isinstance(value, str):
        parts = ("".join(part) for part in _fewer(list(value[:200])))
        cuts = (
            (value[: len(value) - len(value) // 2**n] for n in (1, 3))
            if len(value) > 200
            else parts
        )
        yield from (
            text for text in ("a", *islice(cuts, 20)) if len(text) < len(value) and harmless(text)
        )
    elif isinstance(value, list):
        yield from islice(_fewer(value), 8)


def _messages(message: Message) -> Iterator[Message]:
    try:
        value = msgspec.json.decode(message.data)
    except ValueError, RecursionError:
        return  # Its bytes are the point.
    if encode(value) != message.data or message.data.count(b"[") > 200:
        return
    for path, part in islice(walk(value), 1, _MAX_PARTS):
        if path in _FIXED or ("_meta" in path and path[-1] != "progressToken"):
            continue
        options = [] if "_meta" in path else [*_simpler(part)]
        if len(path) > 1 and path != ("params", "arguments") and not DURATION.search(str(path[-1])):
            options.insert(0, ABSENT)
        yield from (replace(message, data=encode(put(value, path, new))) for new in options)


def _steps(step: Step) -> Iterator[Step]:
    yield from (replace(step, messages=fewer) for fewer in _fewer(step.messages))
    if step.chunk:
        yield replace(step, chunk=0)
    for index, message in enumerate(step.messages if len(step.messages) < 5 else ()):
        for smaller in _messages(message):
            yield replace(step, messages=put(step.messages, (index,), smaller))


def smaller(cases: list[Case]) -> Iterator[list[Case]]:
    yield from _fewer(cases)
    for at, case in enumerate(cases if len(cases) < 6 else ()):
        for steps in _fewer(case.steps):
            yield put(cases, (at,), replace(case, steps=steps))
        for index, step in enumerate(case.steps):
            for other in _steps(step):
                yield put(cases, (at,), replace(case, steps=put(case.steps, (index,), other)))
