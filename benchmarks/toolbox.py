"""One client calls a trio-mcp subprocess, straight and through a `Toolbox`, which also validates
the arguments and applies its rules. Costing at most 20% more means at least 0.83x the calls.
"""

import itertools
import time
from contextlib import nullcontext
from functools import partial

import trio

import trio_mcp
from benchmarks.harness import Row, Target, expect
from tests import peers


async def calls_per_second(way, in_flight, seconds):
    command, *args = peers.trio_server()
    async with trio_mcp.open_pool(targets={"s": trio_mcp.Stdio(command, args)}) as pool:
        client, toolbox = await pool.client("s"), trio_mcp.Toolbox()
        await toolbox.add_from(client)
        call = {
            "call_tool": partial(client.call_tool, "add"),
            "Toolbox": partial(toolbox.call, "add"),
            "pool": partial(pool.toolbox.call, "s_add"),
        }[way]
        await call({"a": 0, "b": 0})
        numbers, start = itertools.count(), time.perf_counter()

        async def keep_calling():
            while time.perf_counter() - start < seconds:
                n = next(numbers)
                expect((await call({"a": n, "b": 1})).structured_content, {"result": n + 1})

        async with trio.open_nursery() as nursery:
            for _ in range(in_flight):
                nursery.start_soon(keep_calling)
        return next(numbers) / (time.perf_counter() - start)


def rows():
    for in_flight in (1, 32):
        sides = {
            way: nullcontext(partial(trio.run, calls_per_second, way, in_flight))
            for way in ("Toolbox", "pool", "call_tool")
        }
        yield Row(f"Toolbox, {in_flight} in flight", "calls/s", sides, [Target(0.83, "call_tool")])
