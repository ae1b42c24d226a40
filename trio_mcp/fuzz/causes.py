"""What a run has seen, grouped by cause, and the findings that come of it.

Each cause keeps a few of its sightings as suspects. One that turns out to be nothing makes room for
the next, so a cause is open for as long as a suspect waits and none has been shown to stand.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from .case import Case
from .catalog import Catalog
from .checks import Violation
from .report import Finding, describe, safe, save
from .session import Outcome
from .target import Target
from .triage import Suspect

# Sightings of one cause that are kept, in case the first was a fluke.
_SPARES = 3
_SEVERITIES = ("failure", "warning", "accepted")


class Causes:
    def __init__(self, target: Target, baseline: Collection[str]) -> None:
        self._target, self._baseline = target, baseline
        # By signature and by whether they fail, since a rule may be a MUST in one era only.
        self.suspects: dict[tuple[str, bool], list[Suspect]] = {}
        self._counts: Counter[str] = Counter()
        self._revisions: defaultdict[str, set[str]] = defaultdict(set)
        self._accepted: dict[str, bool] = {}

    def add(
        self, violation: Violation, catalog: Catalog, history: list[Case], outcome: Outcome
    ) -> bool:
        """Record a sighting. Returns whether it calls for being looked into."""
        signature = violation.signature
        self._counts[signature] += 1
        self._revisions[signature].add(history[-1].revision or catalog.revision)
        kept = self.suspects.setdefault((signature, violation.fails), [])
        kept[:] = [s for s in kept if s.stands or s.waits]
        if len(kept) >= _SPARES or any(s.hits or s.outcome is outcome for s in kept):
            return False
        kept.append(Suspect(catalog, violation, outcome, history, len(history)))
        return not (is_settled(kept) or self.accepts(signature))

    @property
    def checks(self) -> set[str]:
        """Those that have been broken."""
        return {signature.partition(":")[0] for signature in self._counts}

    def accepts(self, signature: str) -> bool:
        if signature not in self._accepted:
            title = safe(signature, self._target)
            matches = (title == known or fnmatchcase(title, known) for known in self._baseline)
            self._accepted[signature] = any(matches)
        return self._accepted[signature]

    def _fails(self, suspect: Suspect) -> bool:
        return suspect.violation.fails and not self.accepts(suspect.violation.signature)

    def failures(self) -> list[Suspect]:
        """For each cause that would fail the run if it ended now, the suspect to show."""
        groups = ([s for s in kept if s.stands] for kept in self.suspects.values())
        shown = (_strongest(standing) for standing in groups if standing)
        return [suspect for suspect in shown if self._fails(suspect)]

    def leads(self) -> Iterator[Suspect]:
        """The suspects that would fail the run if they were confirmed."""
        for (_, fails), kept in self.suspects.items():
            if fails and not is_settled(kept):
                yield from (s for s in kept if s.waits and self._fails(s))

    def findings(self, folder: Path | None, note: Callable[[str], None]) -> list[Finding]:
        """One for each cause that stands, gravest first. Failures are saved in `folder`."""
        findings: dict[str, Finding] = {}
        crashes: dict[tuple[str, str], Finding] = {}
        for (signature, fails), kept in self.suspects.items():
            standing = [s for s in kept if s.stands or (self.accepts(signature) and not s.cleared)]
            if not standing:
                if fails and any(s.waits for s in kept):
                    note(f"There was no time left to confirm a suspected {signature}.")
                continue
            suspect = _strongest(standing)
            finding = describe(suspect, self._target)
            finding.count = self._counts[signature]
            finding.revisions = sorted(self._revisions[signature], reverse=True)
            if self.accepts(signature) or self.accepts(suspect.violation.signature):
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
                    save(suspect, self._target, path := folder / f"{finding.id}.json")
                    finding.file = str(path)
                except OSError as error:
                    note(f"A finding could not be saved: {error}")
            findings[finding.id] = finding
        return sorted(findings.values(), key=_rank)


def is_settled(kept: list[Suspect]) -> bool:
    return any(suspect.examined and suspect.stands for suspect in kept)


def _strongest(suspects: list[Suspect]) -> Suspect:
    return max(suspects, key=lambda suspect: (suspect.violation.fails, suspect.hits))


def _rank(finding: Finding) -> tuple[int, bool, str]:
    return (
        _SEVERITIES.index(finding.severity),
        finding.check not in ("crash", "hang"),
        finding.title,
    )
