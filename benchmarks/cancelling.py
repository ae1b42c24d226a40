"""Calls are started on an HTTP server, each on a bare socket of its own, until all of them run.
Then they are cancelled, until all have stopped: by closing the socket, and on the legacy wire by a
notice first. One of the sockets carries the notices, and a call that counts the others. The cells
read as those of `everywhere` do.
"""

import itertools
import time
from contextlib import ExitStack, contextmanager

from benchmarks.harness import MCP, OURS, Row, Target, wire
from benchmarks.harness.servers import large_server, serving
from benchmarks.harness.sockets import (
    LEGACY_HEADERS,
    connect,
    modern_headers,
    open_session,
    post,
    read_until,
)

ON_REQUEST = True
NOTICE = b'{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}'
# Fewer than a listening socket queues, since one that is turned away tries again only after 1 s.
WAVE = 1000


@contextmanager
def cancellations(library, era, size):
    ids = itertools.count(1)

    def call(tool, id, connection=None, **arguments):
        headers = session or modern_headers("tools/call", tool)
        return post(url, headers, wire.call_template(tool, arguments, era) % id, connection)

    def measure(seconds):
        def until_parked(count):
            read_until(call("until_parked", next(ids), control, count=count), b'"result"')

        start, parked = time.perf_counter(), list(itertools.islice(ids, size - 1))
        with connect(url) as control:
            with ExitStack() as sockets:
                for count, id in enumerate(parked, 1):
                    sockets.enter_context(call("park", id))
                    if count % WAVE == 0 or count == len(parked):
                        until_parked(count)
                for id in parked if session else ():
                    read_until(post(url, session, NOTICE % id, control), b" 202 ")
            until_parked(0)
        return size / (time.perf_counter() - start)

    with serving(large_server(library)) as (url, _):
        session = era == "legacy" and LEGACY_HEADERS | {"Mcp-Session-Id": open_session(url)}
        yield measure


def rows():
    def row(era, size, *targets):
        sides = {library: cancellations(library, era, size) for library in (OURS, MCP)}
        title = f"HTTP server, {era}: {size:,} calls in flight, then cancelled"
        return Row(title, "calls/s", sides, [Target(2, MCP), *targets], max_rounds=2, patience=40)

    for era in ("modern", "legacy"):
        yield (small := row(era, 1000))
        yield row(era, 10_000, Target(0.67, small))
