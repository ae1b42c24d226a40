"""A pool opens 20 trio-mcp servers that each sleep for a second as they start, and calls a tool of
each. The time includes 20 starts of Python, which share the machine's cores.
"""

import sys
import time
from contextlib import nullcontext

import trio

import trio_mcp
from benchmarks.harness import OURS, Bound, Row, expect
from benchmarks.harness.servers import PROGRAMS

SERVERS = 20


async def ready_ms():
    entry = {"command": sys.executable, "args": [str(PROGRAMS / "slow_server.py")]}
    start = time.perf_counter()
    async with trio_mcp.open_pool({"mcpServers": {f"s{n}": entry for n in range(SERVERS)}}) as pool:
        for n in range(SERVERS):
            expect((await pool.toolbox.call(f"s{n}_add", {"a": n, "b": 1})).text, str(n + 1))
        return 1000 * (time.perf_counter() - start)


def rows():
    sides = {OURS: nullcontext(lambda seconds: trio.run(ready_ms))}
    title = f"{SERVERS} slow servers ready"
    yield Row(title, "ms", sides, [Bound(3000)], lower_is_better=True, max_rounds=3)
