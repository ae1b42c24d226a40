"""The `trio-mcp` command: parsing and printing only."""

import sys

lazy from .app import run_app
lazy from .script import serve


def main() -> None:
    # A host waits for `run FILE` each time it starts, and the parser would double that wait.
    if len(words := sys.argv[1:]) == 2 and words[0] == "run" and not words[1].startswith("-"):
        return serve(words[1], [])
    run_app()
