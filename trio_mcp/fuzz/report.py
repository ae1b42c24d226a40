"""What a run found. Everything in a `Report` is already masked and safe to print."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import json5
import msgspec

from .case import Case
from .checks import CHECKS
from .target import CannotRun, Target
from .triage import Suspect
lazy from .page import render

FORMAT = 1
_SHOWN_BYTES = 1500
_SHOWN_LINES = 40
_UNPRINTABLE = re.compile(r"[^\n\x20-\x7e]")


def printable(text: str) -> str:
    """`text` with control and direction characters spelled out, for a terminal, XML or HTML."""
    return _UNPRINTABLE.sub(lambda m: m[0] if m[0].isprintable() else ascii(m[0])[1:-1], text)


def safe(text: str, target: Target) -> str:
    """Text that may hold the server's words, made fit to show."""
    return printable(target.mask(text))


class Line(msgspec.Struct):
    """Bytes on the wire, with those that cannot be shown as escapes."""

    sent: bool
    text: str


class Reproducer(msgspec.Struct, kw_only=True):
    """The file that `replay` reads. Bytes in `cases` are stored as Base64."""

    format: int = FORMAT
    check: str
    cause: str
    revision: str
    command: list[str]
    url: str
    cwd: str | None = None
    # The names of the headers and variables that it was given. Their values are not saved.
    settings: list[str] = []
    tools: list[str]
    cases: list[Case]


class Finding(msgspec.Struct, kw_only=True):
    """One cause. `hits` of `tries` runs on a fresh process showed it; `count` is sightings."""

    id: str
    check: str
    cause: str
    severity: Literal["failure", "warning", "accepted"]
    detail: str
    rule: str
    source: str
    revisions: list[str]
    count: int
    hits: int
    tries: int
    transcript: list[Line]
    stderr: str
    file: str | None = None
    # The titles of other crashes that ended in the same error.
    also: list[str] = []

    @property
    def title(self) -> str:
        return f"{self.check}: {self.cause}"

    @property
    def evidence(self) -> str:
        seen = f"Seen {self.count} time{'s' * (self.count != 1)} on {', '.join(self.revisions)}"
        if others := [title.partition(": ")[2].partition(", ")[0] for title in self.also]:
            seen = f"The same error followed {', '.join(others)}. {seen}"
        if not self.tries:
            return f"{seen}; not run again."
        return (
            f"{seen}; reproduced in {self.hits} of {self.tries} fresh run{'s' * (self.tries > 1)}."
        )

    def __str__(self) -> str:
        lines = [self.detail, f"Rule: {self.rule} ({self.source})", self.evidence]
        lines += [("> " if line.sent else "< ") + line.text for line in self.transcript]
        lines += [f"stderr:\n{self.stderr}"] if self.stderr else []
        return "\n".join(lines + ([f"trio-mcp replay {self.file}"] if self.file else []))


class Report(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    target: str
    seed: int
    phase: str = "starting"
    seconds: float = 0
    cases: int = 0
    # Calls with arguments that a validator found inside, and outside, the tool's schema.
    valid_calls: int = 0
    invalid_calls: int = 0
    suspects: int = 0
    revisions: list[str] = []
    called_tools: list[str] = []
    skipped_tools: list[str] = []
    notes: list[str] = []
    findings: list[Finding] = []

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "failure"]

    @property
    def summary(self) -> str:
        counts = [
            f"{(n := sum(f.severity == kind for f in self.findings))} {word}{'s' * (n != 1)}"
            for kind, word in (
                ("failure", "failure"),
                ("warning", "warning"),
                ("accepted", "accepted finding"),
            )
        ]
        return (
            f"{', '.join(counts)} in {self.cases:,} cases, {self.seconds:.1f} s, seed {self.seed}"
        )

    def raise_for_failures(self) -> None:
        """Raise `AssertionError` with the text of every failure, if there is one."""
        if self.failures:
            texts = (f"{finding.title}\n{finding}" for finding in self.failures)
            raise AssertionError("\n\n".join((self.summary, *texts)))

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self).decode()) + "\n"

    def to_junit(self) -> str:
        """One test for each finding, and one for each check that had none."""
        suite = ElementTree.Element("testsuite", name=self.target, time=f"{self.seconds:.1f}")
        for finding in self.findings:
            test = ElementTree.SubElement(
                suite, "testcase", classname=finding.check, name=finding.cause
            )
            tag = {"failure": "failure", "warning": "system-out", "accepted": "skipped"}[
                finding.severity
            ]
            attributes = {} if tag == "system-out" else {"message": finding.detail}
            ElementTree.SubElement(test, tag, attributes).text = str(finding)
        for check in sorted(CHECKS.keys() - {finding.check for finding in self.findings}):
            ElementTree.SubElement(suite, "testcase", classname=check, name="no findings")
        suite.set("tests", str(len(suite)))
        suite.set("failures", str(len(self.failures)))
        return ElementTree.tostring(suite, encoding="unicode") + "\n"

    def to_html(self) -> str:
        return render(self)

    def to_baseline(self) -> str:
        """A baseline that accepts every finding of this run."""
        accepted = sorted({title for f in self.findings for title in (f.title, *f.also)})
        return json.dumps({"format": FORMAT, "accepted": accepted}, indent=2) + "\n"


class _Baseline(msgspec.Struct):
    format: int
    accepted: list[str]


def load(path: str | Path, kind: Any, what: str) -> Any:
    """Read one of our files, as an editor may have left it."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        value = json5.loads(text) if kind is _Baseline else json.loads(text)
        if isinstance(value, dict) and value.get("format") != FORMAT:
            raise ValueError(
                f"its format is {value.get('format')!r}, and this version reads {FORMAT}"
            )
        return msgspec.convert(value, kind)
    except (OSError, ValueError, RecursionError) as error:
        raise CannotRun(f"Cannot read {path} as {what}: {error}") from None


def load_baseline(path: str | Path) -> list[str]:
    return list(load(path, _Baseline, "a baseline").accepted)


def _show(data: bytes, target: Target) -> str:
    # Mask before cutting, with room to spare, so that a cut leaves no half of a secret behind.
    text = target.mask(data[: 4 * _SHOWN_BYTES].decode(errors="backslashreplace"))[:_SHOWN_BYTES]
    text = printable(
        text.removesuffix("\n").replace("\r\n", "\n")
        if b"HTTP/1.1" in data[:300]
        else text.removesuffix("\n")
    )
    return text + (f" ... ({len(data):,} bytes in all)" if len(data) > _SHOWN_BYTES else "")


def describe(suspect: Suspect, target: Target) -> Finding:
    violation, outcome = suspect.violation, suspect.outcome
    cause = safe(violation.cause, target).replace("\n", "\\n")
    # Pings that were answered would only bury the rest.
    lines = [
        (outgoing, data)
        for outgoing, data, sent in outcome.transcript
        if not (sent and sent.barrier and sent.response) or sent is violation.sent
    ]
    if not violation.fails and violation.sent and not violation.sent.alone:
        # Warnings are not shrunk, so leave out the requests that only shared a write with it.
        own = [(out, data) for out, data, sent in outcome.transcript if sent is violation.sent]
        lines = own if own and violation.check != "after-cancel" else lines
    shown = [Line(sent, _show(data, target)) for sent, data in lines[: _SHOWN_LINES // 2]]
    if len(lines) > _SHOWN_LINES:
        shown.append(Line(False, f"... ({len(lines) - _SHOWN_LINES} more)"))
    rest = lines[_SHOWN_LINES // 2 :][-_SHOWN_LINES // 2 :]
    return Finding(
        id=f"{violation.check}-{hashlib.sha256(cause.encode()).hexdigest()[:8]}",
        check=violation.check,
        cause=cause,
        severity="failure" if violation.fails else "warning",
        detail=safe(violation.detail, target),
        rule=CHECKS[violation.check].rule,
        source=CHECKS[violation.check].source,
        revisions=[suspect.cases[0].revision or suspect.catalog.revision],
        count=1,
        hits=suspect.hits,
        tries=suspect.tries,
        transcript=shown + [Line(sent, _show(data, target)) for sent, data in rest],
        stderr=printable("\n".join(target.mask(outcome.stderr).splitlines()[-25:])),
    )


def save(suspect: Suspect, target: Target, path: Path) -> None:
    catalog = suspect.catalog
    # Words that the server said come back in arguments, and it may have said a secret.
    for message in (m for case in suspect.cases for step in case.steps for m in step.messages):
        message.data = target.mask_known(message.data.decode("latin-1")).encode("latin-1")
    reproducer = Reproducer(
        check=suspect.violation.check,
        cause=target.mask(suspect.violation.cause).encode(errors="replace").decode(),
        revision=catalog.revision,
        command=[target.mask(word) for word in target.command],
        url=target.mask(target.url),
        cwd=target.cwd,
        settings=[*target.headers, *target.env],
        tools=[name for name in catalog.tools if name not in catalog.skipped],
        cases=suspect.cases,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.encode(reproducer) + b"\n")
