"""From a suspect to a finding: reproduce it on a fresh process, rule out slowness, shrink it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import trio

from .case import CALLS, Case, Path, dig, encode, loose, put, walk
from .catalog import Catalog
from .checks import Violation
from .expect import Sent
from .generate import DURATION
from .launcher import Launcher
from .search import BRIEF, PATIENCE, Observer
from .session import Outcome
from .shrink import smaller
from .subjects import COSTLY_BYTES, COSTLY_SECONDS
from .target import CannotRun
from .values import magnitude

_LINGER = 0.05
_RACE_TRIES = 5
_WAITS = re.compile(
    r"sleep|wait|slow|block|delay|forever|long.?(running|poll)|until (it is )?cancel", re.IGNORECASE
)


@dataclass(eq=False)
class Suspect:
    catalog: Catalog
    violation: Violation
    outcome: Outcome
    # What the connection had seen by then is `history[:length]`.
    history: list[Case]
    length: int
    cases: list[Case] = field(default_factory=list)
    seen_at: float = field(default_factory=trio.current_time)
    hits: int = 0
    tries: int = 0
    # Set once it has been looked into, and if it then turned out to be nothing.
    examined: bool = False
    cleared: bool = False
    shrunk: bool = False

    def __post_init__(self) -> None:
        sent = self.violation.sent
        self.cases = [
            sent.case if sent and sent.case and sent.case.steps else self.history[self.length - 1]
        ]

    @property
    def answered_late(self) -> bool:
        sent = self.violation.sent
        return (
            self.violation.check != "hang"
            and self.violation.is_silence
            and bool(sent and sent.response)
        )

    @property
    def waits(self) -> bool:
        """Whether it is still to be looked into."""
        return not (self.examined or self.answered_late)

    @property
    def is_ripe(self) -> bool:
        """False while the search, by going on, may yet hear the answer that it missed."""
        listening = self.violation.is_silence and not self.outcome.broke
        return not listening or trio.current_time() >= self.seen_at + PATIENCE

    @property
    def stands(self) -> bool:
        """Whether the evidence so far is enough to report it."""
        return not self.cleared and (self.hits > 0 or not self.violation.doubtful)


class Triage:
    def __init__(self, launcher: Launcher, timeout: float, observe: Observer) -> None:
        self.launcher, self.timeout, self.observe = launcher, timeout, observe
        self.reachable = True
        # How often a fresh process would not even shake hands.
        self.refusals = 0

    async def attempt(
        self, catalog: Catalog, cases: list[Case], wanted: Violation, patience: float
    ) -> tuple[Violation, Outcome] | None:
        """Run `cases` on a fresh process, and return the first sighting of the same fault."""
        await self.launcher.stop()
        async with self.launcher.open(catalog, cases[0]) as session:
            try:
                await session.greet(cases[0])
            except CannotRun:
                self.reachable = bool(self.launcher.target.command)
                self.refusals += 1
                return None
            self.reachable = True
            transcript: list[tuple[bool, bytes, Sent | None]] = []
            for index, case in enumerate(cases, 1 - len(cases)):
                # Silence from cases long before the last is not what we are looking for.
                brief = BRIEF if index < -2 else min(patience / 4, 1 if wanted.is_silence else 0.1)
                outcome = await session.run(case, patience, brief, 0 if index else _LINGER)
                transcript = outcome.transcript = (transcript + outcome.transcript)[-400:]
                self.observe(catalog, session.history, outcome)
                for violation in outcome.violations:
                    if _same(violation, wanted):
                        return violation, outcome
                if session.spent:
                    break
        return None

    async def _try(self, suspect: Suspect, cases: list[Case], patience: float) -> bool:
        if hit := await self.attempt(suspect.catalog, cases, suspect.violation, patience):
            (suspect.violation, suspect.outcome), suspect.cases = hit, cases
        return bool(hit)

    async def confirm(self, suspect: Suspect) -> None:
        violation, alone = suspect.violation, suspect.cases
        if not suspect.outcome.transcript and not suspect.outcome.sents:
            suspect.shrunk = True  # It is in a definition, and was not brought about by a case.
            return
        if suspect.answered_late:
            suspect.cleared = True
            return
        # Each of a pack alone, in turn: then it is clear which one is to blame.
        if alone[0].packed and await self._try(
            suspect, alone[0].unpack(), min(PATIENCE, self.timeout)
        ):
            violation = suspect.violation
            if violation.sent and violation.sent.case:
                alone = suspect.cases = [violation.sent.case]
        if violation.is_silence and (slow := await self._merely_slow(suspect)):
            suspect.violation, suspect.shrunk = slow, True
            return
        history = suspect.history[: suspect.length]
        # A late reply to garbage looks like a reply to what came next, so these must stand alone.
        solitary = (violation.doubtful or not violation.fails) and not violation.is_silence
        tails = [] if solitary else [history[-n:] for n in (4, 200) if n < len(history)] + [history]
        plans = [alone, *(tail for tail in tails if len(tail) > 1)]
        if _overlaps(alone[0]):
            plans[1:1] = [alone] * (_RACE_TRIES - 1)
        for cases in plans:
            hit = await self._try(suspect, cases, self.timeout)
            suspect.tries = 1 if hit and cases is not alone else suspect.tries + 1
            if hit:
                suspect.hits = 1
                return
            if not self.reachable:
                # It stayed down, which is proof enough, and nobody can start it again.
                suspect.tries, suspect.shrunk = 0, True
                violation.doubtful &= violation.check != "hang"
                return
        suspect.shrunk = True

    async def shrink(self, suspect: Suspect) -> None:
        """Runs until nothing smaller fails, or until it is cancelled."""
        patience = min(PATIENCE, self.timeout)
        racy = _overlaps(suspect.cases[-1]) and not suspect.violation.is_silence
        while racy and suspect.tries < _RACE_TRIES:
            hit = await self._try(suspect, suspect.cases, patience)
            suspect.hits, suspect.tries = suspect.hits + hit, suspect.tries + 1
        # A race that is made smaller only gets rarer, and its hit rate would no longer be true.
        failed: set[bytes] = set()
        while suspect.hits == suspect.tries and self.reachable:
            for cases in smaller(suspect.cases):
                if (key := encode(cases) if len(cases) < 6 else None) not in failed:
                    if await self._try(suspect, cases, patience) and (
                        not racy or await self._try(suspect, cases, patience)
                    ):
                        break
                    failed.update([key] if key else [])
            else:
                break
        suspect.shrunk = True

    async def _merely_slow(self, suspect: Suspect) -> Violation | None:
        """Tell a call that was asked for a lot of work from one that is stuck.

        Work grows with its input, so some smaller input is slow yet finishes. A fault is a cliff:
        everything below it is quick.
        """
        sent, catalog = suspect.violation.sent, suspect.catalog
        if (
            not sent
            or sent.method not in CALLS
            or not isinstance(body := loose(sent.message.data), dict)
        ):
            return None
        if not sent.alone and not await self._stalls_alone(catalog, sent):
            return None
        tool = catalog.tools.get(sent.name)
        times = [
            v
            for path, v in walk(dig(body, "params", "arguments"))
            if path and DURATION.search(str(path[-1]))
        ]
        says_so = _WAITS.search(f"{sent.name} {dig(tool, 'description')}") and not sent.flaw
        if any(magnitude(time) >= 1 for time in times) or (says_so and not times):
            detail = "The call did not finish, but its arguments or description say that it waits."
            return Violation("slow", sent.subject, detail, sent)
        for path, value in _sizes(body)[:4]:
            if seconds := await self._climb(catalog, body, path, value):
                detail = f"The work grows with {path[-1]}: a smaller value took {seconds:.1f} s."
                return Violation("slow", sent.subject, detail, sent)
        return None

    async def _stalls_alone(self, catalog: Catalog, sent: Sent) -> bool:
        needs = sent.case.needs if sent.case else 0
        async with self.launcher.open(catalog) as session:
            try:
                await session.greet()
            except CannotRun:
                return False
            return (await session.run(Case.of(sent.message), PATIENCE + needs, BRIEF)).broke

    async def _climb(self, catalog: Catalog, body: Any, path: Path, value: Any) -> float:
        """Seconds taken by the first value below `value` that is costly but served; else 0."""
        # Merely carrying a long text takes time, so that has to be slower to count.
        costly = COSTLY_SECONDS if isinstance(value, int | float) or len(value) < 2000 else PATIENCE
        async with self.launcher.open(catalog) as session:
            try:
                await session.greet()
            except CannotRun:
                return 0
            base = None
            for id, rung in enumerate(_rungs(value), 1):
                case = Case.of(put(put(body, ("id",), id), path, rung))
                outcome = await session.run(case, min(2 * PATIENCE, self.timeout), BRIEF)
                if outcome.broke or session.spent:
                    break
                base = min(outcome.seconds, base or outcome.seconds)
                big = outcome.first.size > COSTLY_BYTES + 4 * len(outcome.first.message.data)
                if outcome.seconds > costly + base or big:
                    return outcome.seconds
        return 0


def _same(found: Violation, wanted: Violation) -> bool:
    # Whether a server that has stopped reading also exits may depend on its timers.
    if {found.check, wanted.check} == {"crash", "hang"} and found.cause == wanted.cause:
        return True
    if found.check != wanted.check or (wanted.fails and not found.fails):
        return False
    # What a crash or hang is blamed on changes as the case gets smaller; its error does not.
    if found.check in ("crash", "hang"):
        return (
            found.cause.partition(", ")[2] == wanted.cause.partition(", ")[2]
            or ", " not in found.cause
        )
    # A request that was lost in company may turn out to be lost alone too.
    return found.cause == wanted.cause or wanted.cause.startswith("a request beside")


def _overlaps(case: Case) -> bool:
    return any(len(step.messages) > 1 or not step.wait for step in case.steps)


def _sizes(body: Any) -> list[tuple[Path, Any]]:
    """The parts of a request that may be a measure of work, largest first."""
    parts = [
        (path, part)
        for path, part in walk(body)
        if path[:2] in (("params", "arguments"), ("params", "uri"))
        and not isinstance(part, bool)
        and (
            magnitude(part) > (200 if isinstance(part, str) and len(part) >= 50 else 0)
            or _counted(path, part)
        )
    ]
    return sorted(parts, key=lambda item: magnitude(item[1]), reverse=True)


def _counted(path: Path, part: Any) -> bool:
    return path == ("params", "uri") and bool(re.search(r"\d{2}", str(part)))


def _rungs(value: Any) -> Iterator[Any]:
    """Rising values of the same kind as `value`, up to it."""
    digits = max(re.findall(r"\d+", value), key=len, default="") if isinstance(value, str) else ""
    counted = isinstance(value, str) and digits and len(value) < 200
    top = max(int(digits), magnitude(value)) if counted else magnitude(value)
    size = 0.01 if isinstance(value, float) else 0
    while size < min(top, 1e18):
        if isinstance(value, int | float):
            yield (size if size < 1 else int(size)) * (1 if value > 0 else -1)
        elif counted:
            yield str(int(size)) if magnitude(value) else value.replace(digits, str(int(size)))
        else:
            yield value[: int(size)]
        size = (
            size * 2 if 0 < size < 0.5 else max(int(size) + 1, size * (1.1 if size < 50 else 1.5))
        )
