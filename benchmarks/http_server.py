"""Each server is one process under wrk, with one thread and 32 connections, and wrk checks every
answer. The Python peers run on uvicorn with uvloop and httptools. All peers answer in plain JSON,
except where progress needs a stream. The legacy row spreads its calls over 32 sessions.
"""

from contextlib import contextmanager

from benchmarks.harness import MCP, TYPESCRIPT, Row, Target, wrk
from benchmarks.harness.servers import each_server, serving


@contextmanager
def calls(server, era="modern", *, progress=False):
    with serving(server() if progress else server("--json")) as (url, _):
        yield wrk.load(url, era, progress=progress)


def rows():
    target = Target(4, MCP, TYPESCRIPT)
    sides = each_server(calls)
    yield Row("HTTP server, 32 connections", "calls/s", sides, [target], effort=2, chart=True)
    sides = each_server(calls, "legacy")
    yield Row("HTTP server, legacy sessions", "calls/s", sides, [Target(3, MCP)], effort=2)
    sides = each_server(calls, progress=True)
    title = f"HTTP server, {wrk.PROGRESS_STEPS} progress reports a call"
    yield Row(title, "calls/s", sides, [Target(3, MCP)], effort=2)
