"""Run jobs on trio-mcp's client or on mcp's: client.py LIBRARY ERA TARGET...

TARGET is a URL, a command, or `memory` for the large server in this process. Each line of input
orders one job, and is answered by [jobs per second, p50, p99]. A job does `size` items once and
checks the answer. AnyIO lets both libraries run the same jobs, ours on Trio and `mcp` on uvloop.
"""

import base64
import functools
import itertools
import json
import sys
import time
import tracemalloc
from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio

from benchmarks.harness import MIB, OURS, expect

_numbers = itertools.count()


@asynccontextmanager
async def our_client(era, target):
    import trio_mcp

    async def on_elicit(params):
        return trio_mcp.types.ElicitResult("accept", {"name": "Ada"})

    first, *rest = target
    where = trio_mcp.Stdio(first, rest) if rest else first
    async with trio_mcp.connect(where, era=era, on_elicit=on_elicit) as client:
        yield SimpleNamespace(
            call=client.call_tool,
            call_with_progress=lambda *args, to: client.call_tool(*args, on_progress=to),
            list_tools=functools.partial(client.list_tools, refresh=True),
            read=client.read_resource,
        )


@asynccontextmanager
async def mcp_client(era, target):
    from tests.peers.mcp_client import connect, on_elicit

    async def list_tools():
        return (await client.list_tools(cache_mode="refresh")).tools

    async with connect(era, target, elicitation_callback=on_elicit) as client:
        yield SimpleNamespace(
            call=client.call_tool,
            call_with_progress=lambda *args, to: client.call_tool(*args, progress_callback=to),
            list_tools=list_tools,
            read=client.read_resource,
        )


async def add(client, size, tool="add"):
    a = next(_numbers)
    result = await client.call(tool, {"a": a, "b": 1})
    expect(result.structured_content, {"result": a + 1})


async def elicit(client, size):
    expect((await client.call("greet", {})).content[0].text, "Hello, Ada")


async def table(client, size):
    rows = (await client.call("table", {"length": size})).structured_content["result"]
    expect([row["id"] for row in rows], list(range(size)))


async def text(client, size):
    sent = "gr\u00fc\u00df \u4e16\u754c \U0001f30d\n" * (size // 10)
    expect((await client.call("echo", {"text": sent})).content[0].text, sent)


@functools.cache
def _encoded_image(mib):
    return base64.b64encode(bytes(range(256)) * (mib * MIB // 256)).decode()


async def image(client, size):
    expect((await client.call("image", {"mib": size})).content[0].data, _encoded_image(size))


async def progress(client, size):
    steps = []

    async def on_progress(step, total, message):
        steps.append(step)

    await client.call_with_progress("count", {"steps": size}, to=on_progress)
    while len(steps) < size:  # mcp's callbacks may outlast their call.
        await anyio.lowlevel.checkpoint()
    expect(sorted(steps), list(range(1, size + 1)))


async def cancel(client, size):
    async def until_parked(count):
        await client.call("until_parked", {"count": count})

    async with anyio.create_task_group() as group:
        for _ in range(size):
            group.start_soon(client.call, "park", {})
        await until_parked(size)
        group.cancel_scope.cancel()
    await until_parked(0)


async def stock(client, size, kind):
    await client.call("stock", {"kind": kind, "count": size})


async def read(client, size, uri):
    for n in range(0, size, size // 10):
        expect((await client.read(uri % n)).contents[0].text, "BOOK")


async def list_tools(client, size):
    expect(sum(tool.name.startswith("search_") for tool in await client.list_tools()), size)


JOBS = {
    "add in a thread": functools.partial(add, tool="add_in_thread"),
    "read shelves": functools.partial(read, uri="shelf://s%d/book"),
    "read boxes": functools.partial(read, uri="store://book/box%d/label"),
    **{f"stock {k}": functools.partial(stock, kind=k) for k in ("tools", "shelves", "boxes")},
    **{
        job.__name__: job for job in [add, elicit, table, text, image, progress, cancel, list_tools]
    },
}


async def run(client, job, seconds, in_flight, size):
    job, latencies = JOBS[job], []

    async def repeat():
        before = time.perf_counter()
        while True:
            await job(client, size)
            now = time.perf_counter()
            latencies.append(1000 * (now - before))
            if now - start >= seconds:
                return
            before = now

    start = time.perf_counter()
    async with anyio.create_task_group() as group:
        for _ in range(in_flight):
            group.start_soon(repeat)
    rate = len(latencies) / (time.perf_counter() - start)
    latencies.sort()
    return [rate, *(latencies[int(share * len(latencies))] for share in (0.5, 0.99))]


async def peak(client, job, size, **_):
    """The most bytes that one job holds at a time, as far as Python allocates them."""
    tracemalloc.start()
    try:
        await JOBS[job](client, size)
        return [tracemalloc.get_traced_memory()[1]]
    finally:
        tracemalloc.stop()


async def main(open_client, era, target):
    async with open_client(era, target) as client:
        await client.list_tools()  # From here on, results are checked against their schemas.
        while line := await anyio.to_thread.run_sync(sys.stdin.readline):
            order = json.loads(line)
            measure = peak if order.pop("traced") else run
            print(json.dumps(await measure(client, **order)), flush=True)


if __name__ == "__main__":
    library, era, *target = sys.argv[1:]
    if target == ["memory"]:
        from benchmarks.programs.large_server import server

        target = [server]
    if library == OURS:
        anyio.run(main, our_client, era, target, backend="trio")
    else:
        anyio.run(main, mcp_client, era, target, backend_options={"use_uvloop": True})
