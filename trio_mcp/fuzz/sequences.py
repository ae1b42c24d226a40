"""Cases whose point is order and overlap: bursts, cancel races, input rounds, subscriptions."""

from collections.abc import Iterator
from typing import Any

from . import handles
from .answers import MANNERS, VARY
from .case import (
    ABSENT,
    CAPABILITIES,
    LISTEN,
    META,
    Case,
    Step,
    cancel,
    encode,
    put,
    step,
)
from .probes import Kit
from .shapes import LOG_LEVELS
from .subjects import Subject
from .values import Dice

_TOPICS = ("toolsListChanged", "promptsListChanged", "resourcesListChanged")


def bursts(kit: Kit, dice: Dice) -> Iterator[Case]:
    """Sequences that need no waiting."""
    makers = (_burst, _cancel_race, _cancel_late, _crossing, _repeat, _subscribe)
    while True:
        for make in (*makers, *(_walk, _flow) * 4):
            if case := make(kit, dice):
                yield case


def conversations(kit: Kit, dice: Dice) -> Iterator[Case | None]:
    """Input rounds, with time of their own: a form has as much to search as a tool."""
    while True:
        yield _rounds(kit, dice)


def short_cancellations(kit: Kit, dice: Dice) -> Iterator[Case | None]:
    """These wait, which would starve the sequences that do not."""
    while True:
        yield _cancel_midway(kit, dice)


def _burst(kit: Kit, dice: Dice) -> Case:
    size = dice.pick((2, 5, 20, 70, 150) if kit.target.is_local else (2, 5))
    if (quick := kit.quick) and dice.random() < 0.5:
        subject: Subject = dice.pick(quick)
        requests = [subject.request(kit.writer, subject.example(dice)) for _ in range(size)]
    else:
        requests = [kit.any_request(dice) for _ in range(size)]
    return Case([step(*requests)], needs=0.5)


def _cancel_race(kit: Kit, dice: Dice) -> Case:
    requests = [kit.any_request(dice) for _ in range(dice.pick((1, 3, 30, 30)))]
    cancels = [cancel(request["id"]) for request in requests]
    if dice.random() < 0.6:
        messages = [m for pair in zip(requests, cancels, strict=True) for m in pair]
        return Case([step(*messages)], needs=0.5)
    some = [notice for notice in cancels for _ in range(dice.pick((0, 1, 2)))]
    return Case([step(*requests, wait=False, pause=dice.pick((0, 0.001))), step(*some)], needs=0.5)


def _cancel_midway(kit: Kit, dice: Dice) -> Case | None:
    """Cancel a short call at any point of its run, and then see that it still works."""
    if not (subjects := [subject for subject in kit.quick if subject.longest]):
        return None
    weights = [subject.longest[1] for subject in subjects if subject.longest]
    [subject] = dice.choices(subjects, weights)
    assert subject.longest is not None
    arguments, seconds = subject.longest
    first, again = (subject.request(kit.writer, arguments, progress=True) for _ in range(2))
    start = step(first, wait=False, pause=round(seconds * dice.random(), 4))
    return Case([start, step(cancel(first["id"])), step(again)], needs=0.5)


def _cancel_late(kit: Kit, dice: Dice) -> Case:
    request = kit.any_request(dice)
    return Case([step(request), step(cancel(request["id"]), kit.any_request(dice))])


def _walk(kit: Kit, dice: Dice) -> Case:
    """A few calls in a row that share their values, as calls on one object would."""
    steps: list[Step] = []
    shared: dict[Any, Any] = {}
    quick = kit.quick
    few = dice.choices(quick, k=3) if quick else []
    for _ in range(dice.pick((3, 6, 12))):
        if not few or dice.random() < 0.2:
            steps.append(step(kit.any_request(dice)))
            continue
        subject: Subject = dice.pick(few)
        bold = subject.calibrated and dice.random() < 0.6
        fresh = subject.node.random(dice) if bold else subject.example(dice)
        arguments = {
            name: shared.setdefault((name, type(value)), value) if dice.random() < 0.7 else value
            for name, value in (fresh if isinstance(fresh, dict) else {}).items()
        }
        if not subject.admits(arguments):
            arguments = subject.example(dice)
        request = subject.request(kit.writer, arguments)
        if kit.writer.modern and dice.random() < 0.2:
            request = put(request, ("params", "_meta", META + "logLevel"), dice.pick(LOG_LEVELS))
        steps.append(step(request))
    return Case(steps)


def _flow(kit: Kit, dice: Dice) -> Case | None:
    """One call that seems to make something, then calls that are given its handle."""
    tools = [subject for subject in kit.quick if subject.method == "tools/call"]
    slots = [
        (subject, name, handles.TEXT if type(value) is str else handles.NUMBER)
        for subject in tools
        for name, value in subject.bases[-1].items()
        if type(value) in (str, int) and handles.NAMED.search(name)
    ]
    makers = [subject for subject in tools if subject.gives_handles]
    if not (slots and makers):
        return None
    maker: Subject = dice.pick(makers)
    requests = [maker.request(kit.writer, maker.example(dice))]
    for subject, name, handle in dice.choices(slots, k=dice.pick((2, 4, 8))):
        requests.append(subject.request(kit.writer, subject.example(dice) | {name: handle}))
    return Case([step(request) for request in requests])


def _repeat(kit: Kit, dice: Dice) -> Case:
    request = kit.any_request(dice)
    return Case([step(kit.renumber(request)) for _ in range(dice.pick((2, 4, 12)))])


def _crossing(kit: Kit, dice: Dice) -> Case | None:
    """The same calls alone, together, and alone again: `review` compares the results."""
    if not (subjects := [s for s in kit.quick if s.read_only and s.method == "tools/call"]):
        return None
    subject: Subject = dice.pick(subjects)
    requests = []
    for n in range(1, 5):
        arguments = subject.bases[-1]
        for name, value in arguments.items():
            other = (
                f"{value}{n}" if type(value) is str else value + n if type(value) is int else value
            )
            if subject.admits(varied := arguments | {name: other}):
                arguments = varied
        requests.append(subject.request(kit.writer, arguments))
    if len({encode(request["params"]) for request in requests}) < 4:
        return None
    alone = [step(kit.renumber(request)) for request in requests * 2]
    return Case([*alone[:4], step(*map(kit.renumber, requests * 3)), *alone[4:]], needs=0.5)


def _rounds(kit: Kit, dice: Dice) -> Case | None:
    if not (asking := [subject for subject in kit.subjects if subject.asking is not ABSENT]):
        return None
    subject: Subject = dice.pick(asking)
    requests = [subject.request(kit.writer, subject.asking) for _ in range(dice.pick((1, 1, 3)))]
    roll = dice.random()
    if kit.writer.modern and roll < 0.2:
        requests = [put(r, ("params", "_meta", CAPABILITIES), {}) for r in requests]
    after = [cancel(requests[0]["id"])] if roll > 0.8 else []
    manner = dice.pick(MANNERS) if dice.random() < 0.5 else f"{VARY}{dice.getrandbits(30)}"
    steps = [step(*requests, manner=manner, wait=not after), step(*after)]
    return Case(steps, needs=subject.needs)


def _subscribe(kit: Kit, dice: Dice) -> Case | None:
    writer = kit.writer
    work = [step(kit.any_request(dice)) for _ in range(4)]
    if not writer.modern:
        uri = {"uri": dice.pick(kit.uris)}
        changes = [f"resources/{dice.pick(('', 'un'))}subscribe" for _ in range(4)]
        steps = [step(writer.request(method, uri)) for method in changes]
        return Case([s for pair in zip(steps, work, strict=True) for s in pair])
    listens = []
    for _ in range(dice.pick((1, 2, 3))):
        wanted: dict[str, Any] = {t: dice.random() < 0.8 for t in _TOPICS if dice.random() < 0.5}
        if dice.random() < 0.5:
            wanted["resourceSubscriptions"] = kit.uris
        listens.append(writer.request(LISTEN, {"notifications": wanted}))
    cancels = [cancel(listen["id"]) for listen in listens]
    # Any tool may be the one that brings about a change.
    tools = [subject for subject in kit.quick if subject.method == "tools/call"]
    some = dice.sample(tools, min(len(tools), 12))
    calls = [step(subject.request(writer, subject.example(dice))) for subject in some]
    start = step(*listens, wait=dice.random() < 0.8)
    return Case([start, *work[:3], *calls, step(*cancels), work[3]])


def cancellations(kit: Kit, dice: Dice, first: bool) -> Iterator[Case | None]:
    """Cancel calls while they run: one `first` round, or rounds without end.

    Gives None while it waits for a call that is known to run long enough.
    """
    yield None
    if first and kit.writer.modern:
        # This era lets an id be used again once it is answered. A legacy session does not.
        yield Case.of(kit.writer.ping(0))
    while first and not all(subject.timed or subject.stuck for subject in kit.subjects):
        yield None
    while True:
        slow = [subject for subject in kit.subjects if subject.slow]
        dice.shuffle(slow)
        # One that was told how long to take is the surest to be running when it is cancelled.
        for index, subject in enumerate(sorted(slow, key=lambda s: not s.is_quick)[:3]):
            yield from _interrupt(kit, dice, subject, zero=first and not index)
        if kit.writer.modern and not kit.target.url and kit.quick:
            # What changes after a subscription has ended must no longer be told.
            wanted = dict.fromkeys(_TOPICS, True) | {"resourceSubscriptions": kit.uris}
            listen = kit.writer.request(LISTEN, {"notifications": wanted})
            work = [s.request(kit.writer, s.example(dice)) for s in kit.quick[:30]]
            yield Case([step(listen), step(cancel(listen["id"]), pause=0.15), step(*work)], needs=1)
        if first:
            return
        yield None


def _interrupt(kit: Kit, dice: Dice, subject: Subject, zero: bool) -> Iterator[Case]:
    assert subject.slow is not None
    arguments, seconds = subject.slow

    def call(id: Any = ABSENT) -> dict[str, Any]:
        return subject.request(kit.writer, arguments, id=id, progress=True)

    # One call is cancelled, and one with an id that is easily taken for its id is not.
    number = kit.writer.next_id()
    for target, *others in ([number, str(number)], [0 if zero else kit.writer.next_id()]):
        start = step(
            *map(call, (target, *others)), wait=False, pause=0.12 if kit.target.url else 0.03
        )
        stop = step(*[cancel(target)] * dice.pick((1, 1, 2)), pause=0.03 if others else seconds)
        yield Case([start, stop, step()], needs=2 * seconds)
    pairs = [m for request in (call(), call(), call()) for m in (request, cancel(request["id"]))]
    yield Case([step(call(), *pairs, kit.any_request(dice))], needs=4 * seconds)
