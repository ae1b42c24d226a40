"""One run from start to report: dividing the time between searching and triage."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import trio

from .._concurrency import open_nursery
from .case import Case
from .catalog import Catalog
from .launcher import Launcher
from .report import Finding, Report, describe, printable, save
from .search import Search, discover
from .session import Outcome
from .target import CannotRun
from .triage import Suspect, Triage

# Sightings of one cause that are kept, in case the first was a fluke.
_SPARES = 3
# Confirming a hang is mostly waiting, so several processes can do it at once.
_SIDE_BY_SIDE = 4
_SEVERITIES = ("failure", "warning", "accepted")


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
        # By signature and by whether they fail, since a rule may be a MUST in one era only.
        self.suspects: dict[tuple[str, bool], list[Suspect]] = {}
        self._counts: Counter[str] = Counter()
        self._revisions: dict[str, set[str]] = {}
        # Seconds to keep back for looking into the suspects so far.
        self._reserve = 0.0
        self._urgent = False

    def observe(self, catalog: Catalog, history: list[Case], outcome: Outcome) -> None:
        self.report.cases += len(history[-1].steps[0].messages) if history[-1].packed else 1
        for violation in outcome.violations:
            signature = violation.signature
            self._counts[signature] += 1
            self._revisions.setdefault(signature, set()).add(
                history[-1].revision or catalog.revision
            )
            kept = self.suspects.setdefault((signature, violation.fails), [])
            kept[:] = [s for s in kept if s.stands or not (s.examined or s.answered_late)]
            if len(kept) < _SPARES and not any(s.hits or s.outcome is outcome for s in kept):
                suspect = Suspect(catalog, violation, outcome, history, len(history))
                new = self._counts[signature] == 1 and not self._accepts(signature)
                if new and violation.needs_rerun and not violation.fails:
                    wait = 0.2 if violation.check == "internal-error" else 1
                    self._reserve += self.launcher.start_cost + wait
                elif new and violation.fails:
                    long = violation.is_silence and outcome.broke
                    waits = 1.2 * self.options.timeout if long else violation.is_silence
                    waits /= _SIDE_BY_SIDE if self._reserve > self.options.timeout else 1
                    shrinking = 0 if self._reserve else self.options.max_time / 12
                    self._reserve += self.launcher.start_cost + 0.2 + waits + shrinking
                    self._urgent = self.options.fail_fast
                kept.append(suspect)
        if trio.current_time() > self._told + 0.1:
            self.tell()

    def _observe_aside(self, catalog: Catalog, history: list[Case], outcome: Outcome) -> None:
        """Running one fault again may show a fault of another kind, above all in a race."""
        seen = {signature.partition(":")[0] for signature in self._counts}
        if others := [v for v in outcome.violations if v.check not in seen and not v.doubtful]:
            self.observe(catalog, history, replace(outcome, violations=others))

    def tell(self, phase: str | None = None) -> None:
        report, self._told = self.report, trio.current_time()
        report.phase = phase or report.phase
        report.seconds = self._told - self.started
        report.suspects = sum(fails and bool(kept) for (_, fails), kept in self.suspects.items())
        if self.on_progress:
            self.on_progress(report)

    def _accepts(self, signature: str) -> bool:
        title = printable(self.launcher.target.mask(signature))
        return any(title == known or fnmatchcase(title, known) for known in self.options.accepted)

    def note(self, text: str) -> None:
        if (text := printable(self.launcher.target.mask(text))) not in self.report.notes:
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
            raise CannotRun(printable(self.launcher.target.mask(refusals[0])))
        listed = dict.fromkeys(name for catalog in catalogs for name in catalog.tools)
        if unknown := sorted({*options.tools, *options.exclude_tools} - listed.keys()):
            known = printable(", ".join(listed)) or "none"
            raise CannotRun(f"The server has no tool {unknown[0]!r}. Its tools are: {known}.")
        skipped = {name for catalog in catalogs for name in catalog.skipped}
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
            done = options.fail_fast and any(self._failures())
            await self._shrink()
            for search in searches:
                if search.lost:
                    self.note(f"The search of {search.catalog.revision} ended early. {search.lost}")
            if all(search.lost for search in searches) and not any(self._failures()):
                raise CannotRun(self.report.notes[-1])
            searches = [search for search in searches if not search.lost]
            if done or self._left() < max(options.max_time / 10, 2 * self.launcher.start_cost):
                break
        tally = self.launcher.tally
        if idle := [n for n in self.report.called_tools if not tally[f"served tools/call {n}"]]:
            self.note(f"No call succeeded, so little was tested, of: {', '.join(idle)}.")

    def _left(self) -> float:
        return self.deadline - trio.current_time()

    async def _search(self, searches: list[Search]) -> None:
        start, span = trio.current_time(), self._left()
        for number, search in enumerate(searches, 1):
            self.tell(f"searching {search.catalog.revision}")

            def stop(part: float = number / len(searches)) -> bool:
                end = start + part * (span - min(self._reserve, span * 0.45))
                return self._urgent or trio.current_time() >= end

            await search.run(stop, self.observe)
        self._reserve, self._urgent = 0, False

    def _failures(self) -> list[Suspect]:
        found = (next((s for s in kept if s.stands), None) for kept in self.suspects.values())
        return [
            s for s in found if s and s.violation.fails and not self._accepts(s.violation.signature)
        ]

    async def _confirm(self) -> None:
        """Failures first, and those that are quick to show before those that take a timeout."""
        self.tell("confirming")
        quick: list[list[Suspect]] = []
        silent: list[list[Suspect]] = []
        minor: list[list[Suspect]] = []
        for kept in self.suspects.values():
            if not kept or self._accepts((violation := kept[0].violation).signature):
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
        grace = self.launcher.start_cost + self.options.timeout * (1.2 if self._failures() else 2)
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
        with trio.move_on_at(deadline):
            for suspect in kept:
                if not suspect.examined and not any(s.examined and s.stands for s in kept):
                    await self.triage.confirm(suspect)
                    suspect.examined = True
        self.tell()

    async def _shrink(self) -> None:
        self.tell("shrinking")
        pending = [s for s in self._failures() if s.hits and not s.shrunk]
        pending.sort(key=lambda suspect: suspect.violation.is_silence)
        for index, suspect in enumerate(pending):
            limit = self.options.max_time / (15 if self.options.fail_fast else 5)
            with trio.move_on_after(max(0, min(self._left() / (len(pending) - index), limit))):
                await self.triage.shrink(suspect)
            suspect.shrunk = True
            self.tell()

    def finish(self) -> Report:
        target, folder = self.launcher.target, self.options.save_to
        findings: dict[str, Finding] = {}
        crashes: dict[tuple[str, str], Finding] = {}
        for (signature, fails), kept in self.suspects.items():
            standing = [s for s in kept if s.stands or (self._accepts(signature) and not s.cleared)]
            if not standing:
                if fails and any(not (s.examined or s.answered_late) for s in kept):
                    self.note(f"There was no time left to confirm a suspected {signature}.")
                continue
            suspect = max(standing, key=lambda s: (s.violation.fails, s.hits))
            finding = describe(suspect, target)
            finding.count = self._counts[signature]
            finding.revisions = sorted(self._revisions[signature], reverse=True)
            if self._accepts(signature) or self._accepts(suspect.violation.signature):
                finding.severity = "accepted"
            if error := suspect.violation.last_error:
                first = crashes.setdefault((error, finding.severity), finding)
                if first.id != finding.id:
                    first.also += [finding.title] * (finding.title not in first.also)
                    continue
            # Shrinking may have shown two suspects to be one.
            if twin := findings.get(finding.id):
                twin.revisions = finding.revisions = sorted(
                    {*twin.revisions, *finding.revisions}, reverse=True
                )
                twin.count = finding.count = max(twin.count, finding.count)
                if _rank(twin) <= _rank(finding):
                    continue
            if folder and finding.severity == "failure":
                try:
                    save(suspect, target, path := folder / f"{finding.id}.json")
                    finding.file = str(path)
                except OSError as error:
                    self.note(f"A finding could not be saved: {error}")
            findings[finding.id] = finding
        report, tally = self.report, self.launcher.tally
        report.findings = sorted(findings.values(), key=_rank)
        report.valid_calls, report.invalid_calls = tally["valid"], tally["invalid"]
        self.tell("finished")
        return report


def _rank(finding: Finding) -> tuple[int, bool, str]:
    return (
        _SEVERITIES.index(finding.severity),
        finding.check not in ("crash", "hang"),
        finding.title,
    )
