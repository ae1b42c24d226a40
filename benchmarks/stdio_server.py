"""Each server is a subprocess, fed raw bytes by one driver that checks every answer. The wire is
2026-07-28 unless a row says legacy. The Python peers run on uvloop with `async def` tools.
"""

import time
from contextlib import contextmanager, nullcontext
from functools import partial

from benchmarks.harness import MCP, MIB, OURS, TYPESCRIPT, Row, Target
from benchmarks.harness.servers import SERVERS, each_server, memory_mib
from benchmarks.harness.wire import drive, prose


@contextmanager
def calls(server, in_flight, era="modern"):
    with drive(server(), era) as driver:
        yield partial(driver.add, in_flight)


@contextmanager
def echoes(server, mib):
    text = prose(mib * MIB)
    with drive(server()) as driver:
        yield lambda seconds: mib * driver.echo(text, seconds)


def fresh(server, measure, *args):
    return nullcontext(lambda seconds: measure(server(), *args))


def first_answer_ms(command):
    start = time.perf_counter()
    with drive(command) as driver:
        driver.add(1, 0)
        return 1000 * (time.perf_counter() - start)


def resident_mib(command):
    with drive(command) as driver:
        driver.add(64, 0)
        return memory_mib(driver.process)


def peak_per_mib(command, mib):
    with drive(command) as driver:
        driver.add(1, 0)
        before = memory_mib(driver.process)
        driver.echo(prose(mib * MIB), 0)
        return (memory_mib(driver.process, peak=True) - before) / mib


def growth(title, unit, side, **options):
    """Ten times the size, close to the 64 MiB limit, should cost the same per MiB."""
    small = Row(title.format(6), unit, {OURS: side(6)}, **options)
    yield small
    yield Row(title.format(60), unit, {OURS: side(60)}, [Target(0.67, small)], **options)


def rows():
    targets = [Target(25, MCP), Target(2, TYPESCRIPT)]
    yield Row("stdio server, 64 in flight", "calls/s", each_server(calls, 64), targets, chart=True)
    yield Row(
        "stdio server, 64 in flight, legacy", "calls/s", each_server(calls, 64, "legacy"), targets
    )
    yield Row("stdio server, 1 in flight", "calls/s", each_server(calls, 1), [Target(6, MCP)])
    yield Row("1 MiB echo", "MiB/s", each_server(echoes, 1), [Target(1, MCP)])
    yield from growth("{} MiB echo", "MiB/s", partial(echoes, SERVERS[OURS]))
    peak = partial(fresh, SERVERS[OURS], peak_per_mib)
    once = {"lower_is_better": True, "max_rounds": 1}
    yield from growth("peak memory of a {} MiB echo", "MiB per MiB", peak, **once)
    sides = each_server(fresh, first_answer_ms)
    yield Row("spawn to first answer", "ms", sides, [Target(4, MCP)], True, chart=True)
    sides = each_server(fresh, resident_mib)
    yield Row("resident memory after 64 calls", "MiB", sides, [Target(2, MCP)], **once)
