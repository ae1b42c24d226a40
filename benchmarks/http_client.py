"""Each library's client calls a trio-mcp server on 2026-07-28, so only the client differs. Every
client checks results against the tool's output schema.
"""

from contextlib import contextmanager
from functools import partial

from benchmarks.harness import MCP, OURS, TYPESCRIPT, Row, Target
from benchmarks.harness.clients import CLIENTS, client_process
from benchmarks.harness.servers import SERVERS, serving


@contextmanager
def calls(name, in_flight):
    with serving(SERVERS[OURS]()) as (url, _), client_process(name, "modern", [url]) as run:
        yield partial(run, "add", in_flight=in_flight)


def row(in_flight, target):
    sides = {name: calls(name, in_flight) for name in CLIENTS}
    return Row(
        f"HTTP client, {in_flight} in flight", "calls/s", sides, [target, Target(2, TYPESCRIPT)]
    )


def rows():
    yield row(1, Target(1.4, MCP))
    yield (busy := row(32, Target(2, MCP)))
    yield row(256, Target(0.7, busy))
