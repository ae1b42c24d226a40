"""A million mixed calls with cancellations, disconnects, killed children and malformed messages.

Exits with an error on a wrong or lost answer, a hang, or growth after the first rounds.
"""

import argparse
import gc
import logging
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import trio

import trio_mcp
from benchmarks.harness import MIB, expect
from benchmarks.soak import limits
from benchmarks.soak.load import Lane, NoisyStream, disconnect, kill

SERVER = str(Path(__file__).with_name("server.py"))
ROUNDS, WARM_UP = 10, 3
# What the last round may hold beyond the warm-up. Idle HTTP connections come and go.
SLACK = {"MiB": 4, "tasks": 16, "descriptors": 16, "children": 0}


@contextmanager
def network_server():
    command = [sys.executable, SERVER, "net"]
    options = {"stdout": subprocess.PIPE, "text": True, "preexec_fn": limits.cap_memory}
    with subprocess.Popen(command, **options) as process:
        try:
            url, port = process.stdout.readline().split()
            yield url, int(port), process.pid
        finally:
            process.kill()


def memory(pid, field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def census(pid, tasks):
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()
    return {
        "MiB": round(memory(pid), 1),
        "tasks": tasks,
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "children": len(children),
    }


async def open_lanes(stack, url, port, dice, tally):
    lanes = []
    for era in ("modern", "legacy"):
        child = trio_mcp.Stdio(sys.executable, [SERVER])
        noisy = NoisyStream(await trio.open_tcp_stream("127.0.0.1", port), dice, tally)
        for target, share, abuse in [
            (child, 0.24, None),
            (noisy, 0.18, None),
            (url, 0.015, None),
            (child, 0.05, kill),
            (url, 0.015, disconnect),
        ]:
            opening = trio_mcp.connect(
                target, era=era, on_elicit=lambda p: {"value": int(p.message)}
            )
            lanes.append(Lane(await stack.enter_async_context(opening), share, dice, tally, abuse))
    return lanes


async def take_census(lanes):
    await trio.sleep(6)  # for abandoned tasks and questions to expire
    for lane in lanes:
        await lane.recover()
    gc.collect()
    found = {"client": census(os.getpid(), trio.lowlevel.current_statistics().tasks_living)}
    for name, lane in (("modern stdio", lanes[0]), ("legacy stdio", lanes[5]), ("net", lanes[1])):
        found[name] = census(**(await lane.client.call_tool("census")).structured_content)
    return found


async def soak(url, port, calls, seed):
    tally, dice, start = Counter(), random.Random(seed), time.perf_counter()
    async with AsyncExitStack() as stack:
        lanes = await open_lanes(stack, url, port, dice, tally)
        for number in range(1, ROUNDS + 1):
            async with trio.open_nursery() as nursery:
                for lane in lanes:
                    nursery.start_soon(lane.run, round(calls * lane.share / ROUNDS))
            print(f"{time.perf_counter() - start:4.0f} s  {dict(tally)}", flush=True)
            if number == WARM_UP:
                before = await take_census(lanes)
        after = await take_census(lanes)
    grown = []
    for name in before:
        print(f"{name}:", *(f"{key} {before[name][key]} -> {after[name][key]};" for key in SLACK))
        grown += [(name, key) for key in SLACK if after[name][key] > before[name][key] + SLACK[key]]
    expect(grown, [])


async def try_limits(url, port, pid):
    for title, target, parts, wanted in limits.cases(urlsplit(url).port, port):
        print(f"{title}: refused after {await limits.refusal_time(target, parts, wanted):.2f} s")
        async with trio_mcp.connect(url) as client:
            expect((await client.call_tool("add", {"a": 1, "b": 2})).text, "3")
    print(f"Peak memory {memory(pid, 'VmHWM'):.0f} MiB, under a cap of {limits.MEMORY_CAP // MIB}")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.getLogger("trio_mcp").setLevel(logging.ERROR)  # Each malformed line earns a warning.
    with network_server() as server:
        trio.run(try_limits, *server)
    with network_server() as (url, port, _):
        trio.run(soak, url, port, arguments.calls, arguments.seed)


main()
