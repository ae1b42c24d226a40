"""Fuzz released servers on this machine, and compare with their known faults.

    python -m fuzz.campaign [--max-time 60] [--cache DIR] [--old-python PATH] [NAME...]

It installs each release once, with pip or npm, and prints a Markdown table. It fails if a known
fault is missed, or if anything fails that is not a known fault.
"""

import argparse
import shutil
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import platformdirs
import trio

from fuzz.prove import over_http
from trio_mcp.fuzz import Target, fuzz

SERVERS = Path(__file__).with_name("real")
OLD_PYDANTIC = "pydantic==2.11.7"
EVERYTHING = "@modelcontextprotocol/server-everything"


class Release(NamedTuple):
    packages: list[str]
    # Patterns for the titles of findings that must be there, and of true ones that need not.
    known: list[str]
    possible: list[str] = []  # noqa: RUF012
    # The arguments for Node, if it is a Node server.
    node: list[str] | None = None
    http: bool = False


CANCEL_CRASH, WRONG_CODE = "crash: a cancellation*", "error-code: an unknown method"
IGNORED, HUGE = "no-response: invalid params", "*: a huge message"
TWICE, OVERFLOW = "duplicate-response: after a cancellation", "output-schema: multiply"
WRONG_CANCEL = "no-response: a call that was cancelled in place of another"
RELEASES = {
    # It goes deaf or exits on any message that it cannot validate.
    "mcp-1.2.0": Release(
        ["mcp==1.2.0", OLD_PYDANTIC],
        ["crash: an unknown method*"],
        ["crash: *", "hang: *", IGNORED],
    ),
    "mcp-1.9.4": Release(
        ["mcp==1.9.4", OLD_PYDANTIC],
        [CANCEL_CRASH, "crash: bad encoding*", "id-changed: a string came back as a number"],
        [WRONG_CODE, IGNORED, TWICE, "batch: a batch"],
    ),
    "mcp-1.30.0": Release(
        ["mcp==1.30.0", OLD_PYDANTIC], [CANCEL_CRASH, TWICE], [WRONG_CODE, IGNORED, OVERFLOW]
    ),
    "mcp-2.4.1": Release(["mcp==2.4.1"], [OVERFLOW, WRONG_CANCEL], [IGNORED]),
    "mcp-2.4.1-http": Release(["mcp==2.4.1"], [OVERFLOW], [WRONG_CANCEL], http=True),
    "typescript-1.32": Release(
        ["@modelcontextprotocol/sdk@1.32", "zod@4"], [HUGE, IGNORED], node=["node_server.mjs", "1"]
    ),
    "typescript-2.6": Release(
        ["@modelcontextprotocol/server@2.6", "zod@4"],
        [HUGE, IGNORED, "not-refused: an unknown version"],
        node=["node_server.mjs", "2"],
    ),
    "server-everything": Release(
        [f"{EVERYTHING}@2026.8.31"],
        ["after-cancel: a response for a falsy id", "after-cancel: progress"],
        # A completion for the argument `constructor` finds the member of Object.prototype.
        [HUGE, IGNORED, "message-shape: completion/complete result, completion.values (type)"],
        node=[f"node_modules/{EVERYTHING}/dist/index.js"],
    ),
}


def install(release: Release, folder: Path, old_python: str) -> Target:
    python = str(folder / "bin" / "python")
    if not (done := folder / "installed").exists():
        folder.mkdir(parents=True, exist_ok=True)
        if release.node:
            steps = [["npm", "install", "--silent", "--prefix", folder, *release.packages]]
        else:
            pip = [python, "-m", "pip", "install", "-q", "--disable-pip-version-check"]
            base = old_python if OLD_PYDANTIC in release.packages else sys.executable
            steps = [[base, "-m", "venv", folder], [*pip, *release.packages]]
        for command in steps:
            subprocess.run(command, check=True)
        done.touch()
    if release.node:
        shutil.copy(SERVERS / "node_server.mjs", folder)
        return Target(["node", *release.node], cwd=str(folder))
    command = [python, str(SERVERS / "python_server.py")]
    return over_http(command) if release.http else Target(command)


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RELEASES))
    parser.add_argument("--max-time", type=float, default=60)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cache", type=Path, default=platformdirs.user_cache_path("trio-mcp"))
    parser.add_argument(
        "--old-python", default="python3.13", help="the last for mcp 1.x's pydantic"
    )
    options = parser.parse_args()
    problems = []
    print("| Server | Cases | Failures | Warnings |\n|---|--:|---|---|")
    for name in options.names:
        release = RELEASES[name]
        folder = options.cache / "campaign" / name.removesuffix("-http")
        target = install(release, folder, options.old_python)
        # Some tools of server-everything reach the network; those are not marked read-only.
        own = name != "server-everything"
        report = await fuzz(target, max_time=options.max_time, seed=options.seed, all_tools=own)
        titles = [title for finding in report.findings for title in (finding.title, *finding.also)]
        failures = [finding.title for finding in report.failures]
        warnings = [finding.title for finding in report.findings[len(failures) :]]
        cells = ["<br>".join(failures), "<br>".join(warnings)]
        print(f"| {name} | {report.cases:,} | {' | '.join(cells)} |", flush=True)
        for pattern in release.known:
            if not any(fnmatchcase(title, pattern) for title in titles):
                problems.append(f"{name}: missed {pattern}")
        for title in failures:
            if not any(fnmatchcase(title, p) for p in release.known + release.possible):
                problems.append(f"{name}: not a known fault: {title}")
    print(*problems, sep="\n", file=sys.stderr)
    return bool(problems)


if __name__ == "__main__":
    sys.exit(trio.run(main))
