"""One run from start to report: dividing the time between searching and triage.

A round searches each era for its share of the time, less a reserve that grows with the suspects.
Those are then confirmed and shrunk, and what time is left makes another round. With `fail_fast` a
suspect is confirmed as it turns up; if it was a fluke, the search goes on where it was.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import trio

from .._concurrency import open_nursery
from .case import Case
from .catalog import Catalog
from .causes import Causes, is_settled
from .checks import Violation
from .launcher import Launcher
from .report import Report, printable, safe
from .search import Search, discover
from .session import Outcome
from .target import CannotRun
from .triage import Suspect, Triage

# Confirming a hang is mostly waiting, so several processes can do it at once.
_SIDE_BY_SIDE = 4


@dataclass
class Options:
    seed: int
    max_time: float
    timeout: float
    era: str
    tools: Collection[str]
    all_tools: bool
    exclude_tools: Collection[str]
    accepted: Collection[str]
    fail_fast: bool
    save_to: Path | None


class Run:
    def __init__(
        self, launcher: Launcher, options: Options, on_progress: Callable[[Report], object] | None
    ) -> None:
        self.launcher, self.options, self.on_progress = launcher, options, on_progress
        self.report = Report(target=printable(str(launcher.target)), seed=options.seed)
        self.triage = Triage(launcher, options.timeout, self._observe_aside)
        self.started = self._told = trio.current_time()
        self.deadline = self.started + options.max_time
        self.causes = Causes(launcher.target, options.accepted)
        # Seconds to keep back for looking into each cause that is open.
        self._reserves: dict[tuple[str, bool], float] = {}
        # Until then, no mere suspect interrupts the search.
        self._calm_until = self.started
        # With `fail_fast`, when the other suspects are given up after a failure.
        self._last_call = math.inf

    def observe(self, catalog: Catalog, history: list[Case], outcome: Outcome) -> None:
        self.report.cases += len(history[-1].steps[0].messages) if history[-1].packed else 1
        for violation in outcome.violations:
            if self.causes.add(violation, catalog, history, outcome):
                cause = violation.signature, violation.fails
                self._reserves.setdefault(cause, self._cost(violation, outcome.broke))
        if trio.current_time() > self._told + 0.1:
            self.tell()

    @property
    def _reserve(self) -> float:
        return sum(self._reserves.values())

    def _cost(self, violation: Violation, broke: bool) -> float:
        """About how many seconds it will take to look into one more cause."""
        options, start = self.options, self.launcher.start_cost
        if not violation.fails:
            wait = 0.2 if violation.check == "internal-error" else 1
            return start + wait if violation.needs_rerun else 0
        wait = 1.2 * options.timeout if violation.is_silence and broke else violation.is_silence
        wait /= _SIDE_BY_SIDE if self._reserve > options.timeout else 1
        shrinking = 0 if self._reserve else options.max_time / 12
        return start + 0.2 + wait + shrinking

    def _observe_aside(self, catalog: Catalog, history: list[Case], outcome: Outcome) -> None:
        """Running one fault again may show a fault of another kind, above all in a race."""
        seen = self.causes.checks
        if others := [v for v in outcome.violations if v.check not in seen and not v.doubtful]:
            self.observe(catalog, history, replace(outcome, violations=others))

    def tell(self, phase: str | None = None) -> None:
        report, self._told = self.report, trio.current_time()
        report.phase = phase or report.phase
        report.seconds = self._told - self.started
        suspects = self.causes.suspects
        report.suspects = sum(fails and bool(kept) for (_, fails), kept in suspects.items())
        if self.on_progress:
            self.on_progress(report)

    def note(self, text: str) -> None:
        if (text := safe(text, self.launcher.target)) not in self.report.notes:
            self.report.notes.append(text)

    async def _discover(self) -> list[Catalog]:
        """Legacy goes first: its handshake is not met with silence, so it times the start-up."""
        options, refusals = self.options, []
        catalogs: list[Catalog] = []
        for era in ("legacy", "modern") if options.era == "auto" else (options.era,):
            try:
                catalog = await discover(
                    self.launcher, era == "modern", options.timeout, self.observe
                )
            except CannotRun as error:
                refusals.append(str(error))
                continue
            catalog.allow(options.tools, options.all_tools, options.exclude_tools)
            catalogs.insert(0, catalog)
        if not catalogs:
            raise CannotRun(safe(refusals[0], self.launcher.target))
        listed = dict.fromkeys(name for catalog in catalogs for name in catalog.tools)
        if unknown := sorted({*options.tools, *options.exclude_tools} - listed.keys()):
            known = printable(", ".join(listed)) or "none"
            raise CannotRun(f"The server has no tool {unknown[0]!r}. Its tools are: {known}.")
        skipped = {*catalog.skipped for catalog in catalogs}
        self.report.revisions = [catalog.revision for catalog in catalogs]
        self.report.skipped_tools = [printable(name) for name in listed if name in skipped]
        self.report.called_tools = [printable(name) for name in listed if name not in skipped]
        return catalogs

    async def go(self) -> None:
        options = self.options
        searches: list[Search] = []
        for catalog in await self._discover():
            searches.append(search := Search(self.launcher, catalog, options.seed, options.timeout))
            for text in await search.prepare(searches[0].subjects):
                self.note(text)
        # A server that is slow to start, as under a cold `npx`, is still searched.
        self.deadline = max(self.deadline, trio.current_time() + options.max_time / 2)
        while searches:
            await self._search(searches)
            await self._confirm()
            await self._shrink()
            for search in searches:
                if search.lost:
                    self.note(f"The search of {search.catalog.revision} ended early. {search.lost}")
            if all(search.lost for search in searches) and not self.causes.failures():
                raise CannotRun(self.report.notes[-1])
            searches = [search for search in searches if not search.lost]
            worthwhile = max(options.max_time / 10, 2 * self.launcher.start_cost)
            if self._has_failed_fast() or self._left() < worthwhile:
                break
        tally = self.launcher.tally
        if idle := [n for n in self.report.called_tools if not tally[f"served tools/call {n}"]]:
            self.note(f"No call succeeded, so little was tested, of: {', '.join(idle)}.")

    def _left(self) -> float:
        return self.deadline - trio.current_time()

    async def _search(self, searches: list[Search]) -> None:
        start, span = trio.current_time(), self._left()
        for number, search in enumerate(searches, 1):

            def is_over(part: float = number / len(searches)) -> bool:
                end = start + part * (span - min(self._reserve, span * 0.45))
                return trio.current_time() >= end or self._has_failed_fast()

            await self._search_era(search, is_over)

    async def _search_era(self, search: Search, is_over: Callable[[], bool]) -> None:
        while not (is_over() or search.lost):
            if self._has_lead():
                started = trio.current_time()
                await self._confirm()
                # Flukes may keep coming, and must not get more of the time than the search does.
                now = trio.current_time()
                self._calm_until = now + (now - started)
            else:
                self.tell(f"searching {search.catalog.revision}")
                await search.run(lambda: is_over() or self._has_lead(), self.observe)

    def _has_failed_fast(self) -> bool:
        return self.options.fail_fast and bool(self.causes.failures())

    def _has_lead(self) -> bool:
        """Whether to interrupt the search, because confirming a suspect now may end the run."""
        if not self.options.fail_fast or trio.current_time() < self._calm_until:
            return False
        return any(suspect.is_ripe for suspect in self.causes.leads())

    async def _confirm(self) -> None:
        """Failures first, and those that are quick to show before those that take a timeout."""
        self.tell("confirming")
        self._reserves.clear()
        quick: list[list[Suspect]] = []
        silent: list[list[Suspect]] = []
        minor: list[list[Suspect]] = []
        for kept in self.causes.suspects.values():
            if not kept or self.causes.accepts((violation := kept[0].violation).signature):
                continue
            if violation.fails:
                (silent if violation.is_silence else quick).append(kept)
            elif violation.needs_rerun:
                minor.append(kept)
        # What is plain in a transcript is reported even if there is no time to run it again.
        long = any(kept[0].outcome.broke for kept in silent)
        last = self.deadline - (1.2 * self.options.timeout if long else 0)
        for kept in sorted(quick, key=lambda kept: not kept[0].violation.doubtful):
            await self._examine(kept, self.deadline + 1 if kept[0].violation.doubtful else last)
        # A suspected failure must not go unreported for lack of a few seconds.
        grace = self.launcher.start_cost + self.options.timeout * (
            1.2 if self.causes.failures() else 2
        )
        if len(silent) > 1 and not self.launcher.target.url:
            refusals, slots = self.triage.refusals, trio.Semaphore(_SIDE_BY_SIDE)

            async def beside(kept: list[Suspect]) -> None:
                async with slots:
                    await self._examine(kept, self.deadline + grace)

            async with open_nursery() as nursery:
                for kept in silent:
                    nursery.start_soon(beside, kept)
            # Some servers will not run twice at once. Those get their turns below.
            for suspect in (s for kept in silent for s in kept if self.triage.refusals > refusals):
                suspect.examined = suspect.stands
        for kept in silent:
            await self._examine(kept, self.deadline + grace)
        for kept in minor:
            await self._examine(kept, self.deadline + 1)

    async def _examine(self, kept: list[Suspect], deadline: float) -> None:
        if self._has_failed_fast() and not any(suspect.stands for suspect in kept):
            allowance = self.launcher.start_cost + 2 * self.options.timeout
            self._last_call = min(self._last_call, trio.current_time() + allowance)
            deadline = min(deadline, self._last_call)
        with trio.move_on_at(deadline):
            for suspect in kept:
                if not (suspect.examined or is_settled(kept)):
                    await self.triage.confirm(suspect)
                    suspect.examined = True
        self.tell()

    async def _shrink(self) -> None:
        self.tell("shrinking")
        pending = [s for s in self.causes.failures() if s.hits and not s.shrunk]
        pending.sort(key=lambda suspect: suspect.violation.is_silence)
        for index, suspect in enumerate(pending):
            limit = self.options.max_time / (15 if self.options.fail_fast else 5)
            with trio.move_on_after(max(0, min(self._left() / (len(pending) - index), limit))):
                await self.triage.shrink(suspect)
            suspect.shrunk = True
            self.tell()

    def finish(self) -> Report:
        report, tally = self.report, self.launcher.tally
        report.findings = self.causes.findings(self.options.save_to, self.note)
        report.valid_calls, report.invalid_calls = tally["valid"], tally["invalid"]
        self.tell("finished")
        return report
