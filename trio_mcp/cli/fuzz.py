"""`trio-mcp fuzz` and `trio-mcp replay`. They exit with 1 for a failure, 2 if they cannot run."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import trio
import typer
lazy import platformdirs
lazy from hypothesis.configuration import set_hypothesis_home_dir
lazy from rich.console import Console
lazy from rich.text import Text

from ..errors import MCPError
from .target import Config, Env, Headers, Target, resolve
from .text import safe
lazy from .. import fuzz as library

_COLOURS = {"failure": "red", "warning": "yellow", "accepted": "dim"}
_SHOWN_WIDTH = 400


def _file(help: str, *names: str) -> typer.models.OptionInfo:
    return typer.Option(*names, metavar="FILE", help=help)  # type: ignore[no-any-return]


Start = Annotated[
    str | None,
    typer.Option(metavar="COMMAND", help="Serves the URL. It is started again when it dies."),
]
Timeout = Annotated[
    float, typer.Option(metavar="SECONDS", min=0.1, help="The silence that counts as a hang.")
]
AllowRemote = Annotated[
    bool, typer.Option("--allow-remote", help="Allow another machine, at 10 requests a second.")
]


@contextmanager
def _running() -> Iterator[Console]:
    """Exit code 1 is kept for findings, so everything else that goes wrong ends in 2."""
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        _ = library.fuzz  # first, since its error names a missing extra
        set_hypothesis_home_dir(platformdirs.user_cache_path("trio-mcp") / "hypothesis")
        yield Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    except typer.Exit, typer.BadParameter:
        raise
    except Exception as error:
        if not isinstance(error, MCPError | ImportError | OSError):
            sys.excepthook(type(error), error, error.__traceback__)
        print(f"Error: {safe(error)}", file=sys.stderr)
        raise typer.Exit(2) from None


def _target(
    target: str, start: str | None, config: Path | None, header: Headers, env: Env
) -> library.Target:
    entry = resolve(target, config, header, None if start else env)
    if start and not entry.url:
        raise typer.BadParameter("--start is for a TARGET that is a URL.")
    program = resolve(start, env=env) if start else entry
    cwd = str(program.cwd) if program.cwd else None
    command = list(program.command or ())
    return library.Target(command, entry.url or "", entry.headers, program.env, cwd, name=target)


def _show(console: Console, finding: library.Finding) -> None:
    colour = _COLOURS[finding.severity]
    console.print(f"{finding.severity.upper()} {finding.title}", style=f"bold {colour}")
    if finding.severity == "accepted":
        console.print(f"  {finding.detail}")
        return
    for line in str(finding).splitlines():
        style = {"> ": "cyan", "< ": "dim"}.get(line[:2])
        console.print(f"  {line[:_SHOWN_WIDTH]}{' ...' * (len(line) > _SHOWN_WIDTH)}", style=style)
    console.print()


def _conclude(console: Console, report: library.Report) -> None:
    for finding in report.findings:
        _show(console, finding)
    for note in report.notes:
        console.print(f"NOTE {note}")
    if skipped := report.skipped_tools:
        total = len(skipped) + len(report.called_tools)
        console.print(
            f"SKIPPED {len(skipped)} of {total} tools: {', '.join(skipped)}", style="bold yellow"
        )
        console.print(
            "  Only read-only tools are called. Add others with --tool NAME or --all-tools."
        )
    console.print(report.summary, style="bold red" if report.failures else "bold green")


def fuzz(
    target: Target,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Repeat a run's values.")] = None,
    max_time: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.1, help="How long to run.")
    ] = 30,
    tool: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Call this tool, though it may write.")
    ] = None,
    all_tools: Annotated[bool, typer.Option("--all-tools", help="Call every tool.")] = False,
    exclude_tool: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Never call this tool.")
    ] = None,
    era: Annotated[
        Literal["auto", "modern", "legacy"], typer.Option(help="auto is each that it speaks.")
    ] = "auto",
    timeout: Timeout = 5,
    fail_fast: Annotated[bool, typer.Option("--fail-fast", help="Stop at a failure.")] = False,
    baseline: Annotated[Path | None, _file("Accept the findings listed here.")] = None,
    write_baseline: Annotated[Path | None, _file("Write a baseline of this run.")] = None,
    json: Annotated[Path | None, _file("Write the report as JSON.", "--json")] = None,
    junit: Annotated[Path | None, _file("Write the report as JUnit XML.", "--junit")] = None,
    html: Annotated[Path | None, _file("Write the report as one page.", "--html")] = None,
    save_to: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Where failures are saved for replay.")
    ] = Path("trio-mcp-findings"),
    start: Start = None,
    allow_remote: AllowRemote = False,
    config: Config = None,
    header: Headers = None,
    env: Env = None,
) -> None:
    """Search a server for crashes, hangs and breaches of the protocol."""
    with _running() as console:
        reports: list[library.Report] = []
        aside = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

        def on_progress(report: library.Report) -> None:
            if report.revisions and not reports:
                reports.append(report)
                called, skipped = len(report.called_tools), len(report.skipped_tools)
                aside.print(f"Fuzzing {report.target} on {' and '.join(report.revisions)}")
                aside.print(f"Tools: {called} called, {skipped} skipped. Seed {report.seed}.")
            counts = f"{report.cases:,} cases, {report.suspects} suspected"
            status.update(Text(f"{report.seconds:.0f} of {max_time:g} s, {report.phase}: {counts}"))

        run = partial(
            library.fuzz,
            _target(target, start, config, header, env),
            max_time=max_time,
            seed=seed,
            tools=tool or (),
            all_tools=all_tools,
            exclude_tools=exclude_tool or (),
            baseline=baseline,
            era=era,
            timeout=timeout,
            fail_fast=fail_fast,
            allow_remote=allow_remote,
            save_to=save_to,
            on_progress=on_progress,
        )
        interrupted = False
        try:
            with aside.status("starting", refresh_per_second=4) as status:
                report = trio.run(run)
        except KeyboardInterrupt:
            if not reports:
                raise
            report, interrupted = reports[0], True
        _conclude(console, report)
        outputs = (report.to_json, report.to_junit, report.to_html, report.to_baseline)
        for path, render in zip((json, junit, html, write_baseline), outputs, strict=True):
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(render(), encoding="utf-8")
        raise typer.Exit(1 if report.failures else 2 if interrupted else 0)


def replay(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A finding that fuzz saved.")],
    target: Annotated[
        str | None, typer.Option(metavar="TARGET", help="Use this, not the server in the file.")
    ] = None,
    timeout: Timeout = 5,
    start: Start = None,
    allow_remote: AllowRemote = False,
    config: Config = None,
    header: Headers = None,
    env: Env = None,
) -> None:
    """Send a saved finding again. It starts the command that the file names."""
    if target is None and (start or config or header or env):
        raise typer.BadParameter("--start, --config, --header and --env go with --target.")
    with _running() as console:
        server = _target(target, start, config, header, env) if target else None
        run = partial(library.replay, file, server, timeout=timeout, allow_remote=allow_remote)
        if finding := trio.run(run):
            _show(console, finding)
            raise typer.Exit(1)
        console.print("The server no longer shows this fault.", style="bold green")
