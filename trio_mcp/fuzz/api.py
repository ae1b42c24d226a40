"""The two entry points."""

import inspect
import secrets
import shlex
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from .._concurrency import open_nursery
from .case import MODERN, Case, dig, loose
from .catalog import Catalog
from .checks import CHECKS, Violation
from .launcher import Launcher
from .report import Finding, Report, Reproducer, describe, load, load_baseline, printable, safe
from .review import Invariant
from .run import Options, Run
from .search import discover
from .session import Outcome
from .target import MASK, CannotRun, Target
from .triage import Suspect, Triage

_REPLAY_TRIES = 5


@asynccontextmanager
async def _launch(
    target: Target | str | Sequence[str], allow_remote: bool, invariants: Sequence[Invariant]
) -> AsyncIterator[Launcher]:
    if any(map(inspect.iscoroutinefunction, invariants)):
        raise TypeError("An invariant must be a plain function, not `async def`.")
    if isinstance(target, str):
        is_url = target.startswith(("http://", "https://"))
        target = Target(url=target) if is_url else Target(shlex.split(target))
    elif not isinstance(target, Target):
        target = Target(list(target))
    if (target.url and not urlsplit(target.url).hostname) or not (target.url or target.command):
        raise CannotRun(f"{str(target)!r} is neither a URL nor a command.")
    if not (target.is_local or allow_remote):
        raise CannotRun(
            f"{target} is not on this machine. If it is yours to test, pass --allow-remote."
        )
    async with open_nursery() as nursery:
        yield Launcher(target, nursery, invariants)
        nursery.cancel_scope.cancel()


async def fuzz(
    target: Target | str | Sequence[str],
    *,
    max_time: float = 30,
    seed: int | None = None,
    tools: Collection[str] = (),
    all_tools: bool = False,
    exclude_tools: Collection[str] = (),
    invariants: Sequence[Invariant] = (),
    baseline: str | Path | None = None,
    era: Literal["auto", "modern", "legacy"] = "auto",
    timeout: float = 5,  # noqa: ASYNC109 (it is the server's, not this call's)
    fail_fast: bool = False,
    allow_remote: bool = False,
    save_to: str | Path | None = None,
    on_progress: Callable[[Report], object] | None = None,
) -> Report:
    """Search a server for faults for about `max_time` seconds.

    `target` is a URL, a command line, its words, or a `Target`. Only tools that are marked
    read-only or named in `tools` are called. Each invariant is given every finished `Call`, and
    fails by raising `AssertionError` or returning `False`. `timeout` is the silence, in seconds,
    that counts as a hang.
    Raises `CannotRun` if the server cannot be tested at all.
    """
    if not (max_time > 0 and timeout > 0) or era not in ("auto", "modern", "legacy"):
        raise ValueError("max_time and timeout must be positive, and era auto, modern or legacy.")
    options = Options(
        seed=secrets.randbelow(10**6) if seed is None else seed,
        max_time=max_time,
        timeout=timeout,
        era=era,
        tools=[tools] if isinstance(tools, str) else tools,
        all_tools=all_tools,
        exclude_tools=[exclude_tools] if isinstance(exclude_tools, str) else exclude_tools,
        accepted=load_baseline(baseline) if baseline else (),
        fail_fast=fail_fast,
        save_to=Path(save_to) if save_to else None,
    )
    run = None
    try:
        async with _launch(target, allow_remote, invariants) as launcher:
            run = Run(launcher, options, on_progress)
            await run.go()
    except KeyboardInterrupt:
        if run:  # `on_progress` gets what was found so far.
            run.note("The run was interrupted.")
            run.finish()
        raise
    return run.finish()


async def replay(
    file: str | Path,
    target: Target | str | Sequence[str] | None = None,
    *,
    invariants: Sequence[Invariant] = (),
    timeout: float = 5,  # noqa: ASYNC109
    allow_remote: bool = False,
) -> Finding | None:
    """Run a saved finding again, and return it if the server still has it.

    Without `target` this starts the command that the file names, so trust the file as you would
    a script.
    """
    saved: Reproducer = load(file, Reproducer, "a saved finding")
    if saved.check not in CHECKS or not saved.cases:
        raise CannotRun(f"{file} holds no finding that this version knows.")
    if saved.check == "invariant" and not invariants:
        raise CannotRun("This finding is about an invariant. Pass it to trio_mcp.fuzz.replay().")
    if target is None and (saved.settings or MASK in " ".join((*saved.command, saved.url))):
        needs = ", ".join(map(printable, saved.settings)) or "a credential"
        raise CannotRun(f"The server in {file} needs {needs}, which is not saved. Pass --target.")
    wanted = Violation(saved.check, saved.cause, "", doubtful=True)
    seen: list[Suspect] = []

    def observe(catalog: Catalog, history: list[Case], outcome: Outcome) -> None:
        for violation in outcome.violations:
            if violation.signature == wanted.signature:
                seen.append(Suspect(catalog, violation, outcome, history, len(history)))

    async with _launch(
        target or Target(saved.command, saved.url, cwd=saved.cwd), allow_remote, invariants
    ) as launcher:
        try:
            catalog = await discover(launcher, saved.revision == MODERN, timeout, observe)
        except CannotRun as error:
            raise CannotRun(safe(str(error), launcher.target)) from None
        sent = [loose(m.data) for case in saved.cases for step in case.steps for m in step.messages]
        called = [dig(message, "params", "name") for message in sent]
        if gone := [name for name in saved.tools if name in called and name not in catalog.tools]:
            raise CannotRun(f"The server no longer has the tool {printable(gone[0])}.")
        catalog.allow(saved.tools, False, ())
        triage = Triage(launcher, timeout, lambda *_: None)
        for tries in range(1, 1 if seen else _REPLAY_TRIES + 1):
            if hit := await triage.attempt(catalog, saved.cases, wanted, timeout):
                seen.append(
                    Suspect(catalog, *hit, saved.cases, len(saved.cases), hits=1, tries=tries)
                )
                break
    return describe(seen[0], launcher.target) if seen else None
