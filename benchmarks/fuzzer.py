"""One default run of the fuzzer against a trio-mcp stdio server, in both eras: its cases divided by
its time, with process starts, handshakes, large messages and waits for cancellation included.
"""

import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from benchmarks.harness import OURS, Bound, Row, expect
from tests import peers

RICH_SERVER = Path(__file__).parents[1] / "fuzz" / "real" / "trio_server.py"


def cases_per_second(command, seconds):
    import trio

    from trio_mcp.fuzz import fuzz

    report = trio.run(partial(fuzz, command, max_time=min(seconds, 30), seed=1, all_tools=True))
    expect([finding.title for finding in report.failures], [])
    return report.cases / report.seconds


def rows():
    servers = {
        "3 tools": peers.trio_server(),
        "7 tools, prompts and resources": [sys.executable, str(RICH_SERVER)],
    }
    for title, command in servers.items():
        side = nullcontext(partial(cases_per_second, command))
        yield Row(
            f"fuzzer, {title}", "cases/s", {OURS: side}, [Bound(2000)], effort=60, max_rounds=1
        )
