"""Each proxy stands before the same trio-mcp server, on 2026-07-28, and carries 32 calls at once.
FastMCP's runs on uvloop, as it comes and with a "shared" upstream session; the better one counts.
"""

import shlex
import sys
from contextlib import contextmanager
from functools import partial

from benchmarks.harness import FASTMCP, OURS, Row, Target, wrk
from benchmarks.harness.servers import PROGRAMS, serving
from benchmarks.harness.wire import drive
from tests import peers

SHARED = "FastMCP shared"


def command(name, target):
    if name == OURS:
        return [sys.executable, "-m", "trio_mcp", "proxy", target]
    peers.need_module("fastmcp")
    mode = "shared" if name == SHARED else "default"
    return [sys.executable, str(PROGRAMS / "fastmcp_proxy.py"), target, mode]


@contextmanager
def http_to_stdio(name):
    with serving(command(name, shlex.join(peers.trio_server()))) as (url, _):
        yield wrk.load(url)


@contextmanager
def stdio_to_http(name):
    with serving(peers.trio_server()) as (url, _), drive(command(name, url)) as driver:
        yield partial(driver.add, wrk.CONNECTIONS)


def rows():
    for title, side in [
        ("proxy, HTTP clients of a stdio server", http_to_stdio),
        ("proxy, stdio client of an HTTP server", stdio_to_http),
    ]:
        sides = {name: side(name) for name in (OURS, FASTMCP, SHARED)}
        yield Row(title, "calls/s", sides, [Target(10, FASTMCP, SHARED)], effort=2)
