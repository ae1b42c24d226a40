"""Each library's client calls the same library's server, a subprocess, on 2026-07-28. Every
client checks results against the tool's output schema.
"""

from contextlib import contextmanager

from benchmarks.harness import MCP, Row, Target
from benchmarks.harness.clients import CLIENTS, client_process
from benchmarks.harness.servers import SERVERS


@contextmanager
def calls(name, in_flight):
    with client_process(name, "modern", SERVERS[name]()) as run:
        yield lambda seconds: run("add", seconds, in_flight=in_flight).value


def rows():
    for in_flight, times in [(1, 5), (32, 15)]:
        sides = {name: calls(name, in_flight) for name in CLIENTS}
        title = f"stdio client and server, {in_flight} in flight"
        yield Row(title, "calls/s", sides, [Target(times, MCP)], chart=in_flight == 32)
