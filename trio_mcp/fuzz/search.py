"""The search of one era: find out what the server offers, then share the time among sources."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

import trio

from . import probes, sequences
from .arguments import ArgumentSearch
from .case import LEGACY, LISTS, MODERN, Case, Writer, dig
from .catalog import Catalog
from .generate import UnusableSchema
from .inventory import find_subjects
from .launcher import Launcher
from .session import Outcome, Session
from .subjects import Subject
from .target import CannotRun
from .values import Dice, pools
from .vocabulary import Vocabulary

# Seconds of silence that make a suspect. Only the full timeout, later, makes a finding.
PATIENCE = 1.0
BRIEF = 0.005
_PREPARE_TIMEOUT = 10
# About half a minute of the other sources' time.
_STUCK_DEBT = 0.4

# Called with each outcome, and the cases that the connection has seen up to it.
Observer = Callable[[Catalog, list[Case], Outcome], None]


@dataclass(eq=False)
class _Source:
    cases: Generator[Case | None, Any]
    share: float
    # Seconds used, divided by the share. The source with the least goes next.
    debt: float = 0
    subject: Subject | None = None
    held: Case | None = None


def _plain(cases: Iterator[Case | None]) -> Generator[Case | None, Any]:
    for case in cases:  # noqa: UP028 (`yield from` would pass outcomes to what takes none)
        yield case


async def discover(launcher: Launcher, modern: bool, patience: float, observe: Observer) -> Catalog:
    """Read the server's lists in one era. Raises `CannotRun` if it does not speak that era."""
    catalog = Catalog(MODERN if modern else LEGACY[-1])
    pending = list(LISTS)
    complete = True
    while pending:
        started, refused = trio.current_time(), None
        async with launcher.open(catalog) as session:
            try:
                hello = await session.greet()
                if modern and not hello.keys() & {"supportedVersions", "resultType"}:
                    raise CannotRun("The server's answer to server/discover names no versions.")
            except CannotRun as error:
                refused = error
            else:
                launcher.start_cost = trio.current_time() - started
                catalog.revision = session.judge.revision
                capabilities = hello.get("capabilities")
                catalog.capabilities = capabilities if isinstance(capabilities, dict) else {}
                observe(catalog, session.history, await session.run(Case([]), patience, patience))
                if session.broken:
                    pending, complete = [], False
                while pending and not session.spent:
                    if catalog.declares(method := pending.pop(0)):
                        complete &= await _read_list(session, method, patience, observe)
        if refused:
            raise refused
    catalog.complete = complete
    observe(catalog, [Case([])], Outcome(list(catalog.compile()), [], [], 0))
    return catalog


async def _read_list(session: Session, method: str, patience: float, observe: Observer) -> bool:
    catalog, whole = session.judge.catalog, False
    writer = Writer(catalog.revision, first_id=1000 + list(LISTS).index(method))
    with trio.move_on_after(3 * patience) as scope:
        outcome = await session.run(Case.of(writer.request(method)), patience, patience)
        observe(catalog, session.history, outcome)
        whole = not outcome.broke and not any(v.check == "pagination" for v in outcome.violations)
    session.broken |= scope.cancelled_caught
    member, key = LISTS[method]
    for sent in session.judge.current:
        items = dig(sent.result, member)
        for item in items if isinstance(items, list) and sent.rounds < 200 else ():
            if isinstance(name := dig(item, key), str):
                catalog.items[method].setdefault(name, item)
        whole &= sent.rounds < 200
        if sent.rounds:
            catalog.paginated.add(method)
    return whole


class Search:
    def __init__(self, launcher: Launcher, catalog: Catalog, seed: int, timeout: float) -> None:
        self.launcher, self.catalog, self.seed, self.timeout = launcher, catalog, seed, timeout
        self.subjects: list[Subject] = []
        # Why the server did not come back, if it did not.
        self.lost: CannotRun | None = None
        self._sources: list[_Source] = []
        self._next: tuple[_Source, Case] | None = None

    async def prepare(self, known: list[Subject]) -> list[str]:
        """Set up the sources. Returns a note for each schema that cannot be used."""
        notes, found = [], find_subjects(self.catalog, known)
        await trio.to_thread.run_sync(pools, self.seed)
        for subject in found:
            reason = "it takes too long to work out"
            try:
                with trio.move_on_after(0 if subject.ready else _PREPARE_TIMEOUT):
                    await trio.to_thread.run_sync(
                        subject.prepare, self.seed, abandon_on_cancel=True
                    )
            except UnusableSchema as error:
                reason = str(error)
            if subject.ready:
                self.subjects.append(subject)
            else:
                notes.append(
                    f"No arguments can be made from the schema of {subject.name}: {reason}."
                )
        kit = probes.Kit(
            self.catalog, Writer(self.catalog.revision), self.subjects, self.launcher.target
        )
        vocabulary = found[0].vocabulary if found else Vocabulary()

        def dice(name: str) -> Dice:
            return Dice(self.seed, name, vocabulary.words, vocabulary.numbers)

        weights = [_weight(subject) for subject in self.subjects]
        for subject, weight in zip(self.subjects, weights, strict=True):
            own = dice(subject.method + subject.name)
            cases = ArgumentSearch(subject, kit.writer, own).cases(
                self.timeout, pack=not kit.target.url
            )
            self._sources.append(_Source(cases, 50 * weight / sum(weights), subject=subject))
        general = [
            (probes.protocol(kit, dice("protocol")), 60),
            (probes.mutations(kit, dice("mutations")), 8),
            (sequences.bursts(kit, dice("bursts")), 12),
            (sequences.conversations(kit, dice("conversations")), 3),
            (sequences.short_cancellations(kit, dice("short cancellations")), 3),
            (sequences.cancellations(kit, dice("first cancellations"), first=True), 60),
            (sequences.cancellations(kit, dice("cancellations"), first=False), 4),
            (iter(()) if kit.writer.modern else probes.lifecycle(kit), 30),
        ]
        # They start in debt, so that each subject has been called once before they need it.
        self._sources += [_Source(_plain(cases), share, 1e-9) for cases, share in general]
        return notes

    def _choose(self) -> tuple[_Source, Case]:
        while True:
            source = min(self._sources, key=lambda source: source.debt)
            if case := source.held:
                source.held = None
                return source, case
            self._advance(source, None)

    def _advance(self, source: _Source, outcome: Outcome | None) -> None:
        """Tell a source how its case went, and take its next one."""
        try:
            source.held = source.cases.send(outcome)
        except StopIteration:
            self._sources.remove(source)
        if source.subject and source.subject.stuck:
            source.debt += _STUCK_DEBT
        elif not source.held:
            source.debt += 0.002

    async def run(self, stop: Callable[[], bool], observe: Observer) -> None:
        """Run cases until told to stop, with a new session whenever one is used up."""
        failed = False
        while not stop() and not self.lost:
            source, case = self._next = self._next or self._choose()
            clock = time.monotonic()
            async with self.launcher.open(self.catalog, case) as session:
                try:
                    await session.greet(case)
                except CannotRun as error:
                    # A server need not speak an older revision, but it has to come back.
                    self._next = None if case.revision else self._next
                    self.lost = error if failed and not case.revision else None
                    failed = not case.revision
                    continue
                failed = False
                self._next = await self._use(session, source, case, clock, stop, observe)

    async def _use(
        self,
        session: Session,
        source: _Source,
        case: Case,
        clock: float,
        stop: Callable[[], bool],
        observe: Observer,
    ) -> tuple[_Source, Case] | None:
        """Run cases on one session. Returns a case that it could not take."""
        patience = min(PATIENCE, self.timeout)
        while True:
            outcome = await session.run(case, patience, BRIEF)
            observe(self.catalog, session.history, outcome)
            # Who breaks the server pays for its next start.
            cost = self.launcher.start_cost if session.broken else 0
            cost += (now := time.monotonic()) - clock
            # Finding out how long a tool takes comes first, since other sources depend on it.
            learning = source.subject and not source.subject.timed and not outcome.broke
            by_rote = source.subject and source.subject.is_quick and not source.subject.plan.swept
            weight = 2 if outcome.broke else 0.05 if learning else 0.4 if by_rote else 1
            source.debt, clock = source.debt + weight * cost / source.share, now
            if source.subject:  # At once, since the other sources go by what it learns.
                self._advance(source, outcome)
            if session.spent or stop():
                return None
            source, case = self._choose()
            if case.bare or case.revision:
                return source, case


def _weight(subject: Subject) -> float:
    """More arguments leave more to search."""
    members = max(len(branch.members) for branch in subject.node.branches)
    return (0.25 + math.sqrt(min(members, 4))) * (1 if subject.method == "tools/call" else 0.4)
