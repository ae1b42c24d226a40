"""The HTML report: one file, with no script and nothing to fetch."""

from html import escape

from .report import Finding, Report

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --soft: #8881; --failure: #d1342b;
        --warning: #b26a00; --accepted: #6b7280; --good: #18864b }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
       overflow-wrap: anywhere }
h1 { font-size: 1.5rem; margin: 0; color: var(--tone) }
h2 { font-size: 1.1rem; margin-top: 2rem }
code, pre { font: 13px/1.45 ui-monospace, monospace }
pre { margin: 0; padding: .3rem .6rem; white-space: pre-wrap; background: var(--soft) }
pre.sent { border-left: 3px solid #3b82f6 } pre.sent::before { content: "> "; color: #3b82f6 }
pre.got { border-left: 3px solid var(--line); background: none } pre.got::before { content: "< " }
details { border: 1px solid var(--line); border-left: 4px solid var(--tone); border-radius: 4px;
          margin: .6rem 0; padding: .5rem .8rem }
summary { cursor: pointer; font-weight: 600 }
summary span { color: var(--tone); text-transform: uppercase; font-size: .75rem; margin: 0 .5rem }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1.2rem }
dt, small { opacity: .7 } dd { margin: 0 } p { margin: .5rem 0 }
.notice { border: 1px solid var(--warning); border-radius: 4px; padding: .5rem .8rem }
.failure { --tone: var(--failure) } .warning { --tone: var(--warning) }
.accepted { --tone: var(--accepted) } .good { --tone: var(--good) }
"""


def _finding(finding: Finding) -> str:
    wire = "".join(
        f'<pre class="{"sent" if line.sent else "got"}">{escape(line.text)}</pre>'
        for line in finding.transcript
    )
    if finding.stderr:
        wire += f"<p><small>stderr</small></p><pre>{escape(finding.stderr)}</pre>"
    if finding.file:
        wire += f"<p><code>trio-mcp replay {escape(finding.file)}</code></p>"
    return (
        f'<details class="{finding.severity}"{" open" * (finding.severity == "failure")}>'
        f"<summary><span>{finding.severity}</span>{escape(finding.title)}</summary>"
        f"<p>{escape(finding.detail)}</p><p><small>{escape(finding.rule)} "
        f"({escape(finding.source)})<br>{escape(finding.evidence)}</small></p>{wire}</details>"
    )


def render(report: Report) -> str:
    facts = {
        "Server": report.target,
        "Result": report.summary,
        "Revisions": ", ".join(report.revisions),
        "Calls": f"{report.valid_calls:,} valid, {report.invalid_calls:,} invalid",
        "Tools called": ", ".join(report.called_tools) or "none",
    }
    notes = list(report.notes)
    if report.skipped_tools:
        notes.insert(0, f"These tools were not called: {', '.join(report.skipped_tools)}.")
    tone, verdict = ("failure", "The server failed") if report.failures else ("good", "No failures")
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>trio-mcp fuzz: {escape(report.target)}</title><style>{_STYLE}</style>"
        f'<h1 class="{tone}">{verdict}</h1><dl>'
        + "".join(f"<dt>{name}</dt><dd>{escape(value)}</dd>" for name, value in facts.items())
        + "</dl>"
        + "".join(f'<p class="notice">{escape(note)}</p>' for note in notes)
        + "<h2>Findings</h2>" * bool(report.findings)
        + "".join(map(_finding, report.findings))
        + "</html>\n"
    )
