"""5,000 `subscriptions/listen` streams are opened on a fresh HTTP server, and then its tool list
changes once. Memory is the growth of the resident set. `mcp` is absent because its server allows
1,024 streams.
"""

import time
from contextlib import ExitStack, nullcontext

from benchmarks.harness import OURS, TYPESCRIPT, Bound, Row, wire
from benchmarks.harness.servers import SERVERS, memory_mib, serving
from benchmarks.harness.sockets import modern_headers, post, read_until

STREAMS = 5000
LISTEN = wire.template("subscriptions/listen", {"notifications": {"toolsListChanged": True}})


def listen_and_change(server):
    with serving(server("--tour")) as (url, process), ExitStack() as stack:

        def listen(id):
            stream = post(url, modern_headers("subscriptions/listen"), LISTEN % id)
            read_until(stack.enter_context(stream), b"notifications/subscriptions/acknowledged")
            return stream

        first = listen(0)  # Pays for whatever loads on first use.
        before = memory_mib(process)
        streams = [first, *map(listen, range(1, STREAMS))]
        kib = 1024 * (memory_mib(process) - before) / (STREAMS - 1)
        start = time.perf_counter()
        with post(url, modern_headers("tools/call", "grow"), wire.call_template("grow", {}) % 0):
            for stream in streams:
                read_until(stream, b"notifications/tools/list_changed")
        return {"KiB": kib, "ms": 1000 * (time.perf_counter() - start)}


def row(title, unit, bound, max_rounds):
    def side(server):
        return nullcontext(lambda seconds: listen_and_change(server)[unit])

    sides = {name: side(SERVERS[name]) for name in (OURS, TYPESCRIPT)}
    return Row(title, unit, sides, [Bound(bound)], lower_is_better=True, max_rounds=max_rounds)


def rows():
    yield row("memory for each idle stream", "KiB", 50, max_rounds=1)
    yield row("one change reaches 5,000 streams", "ms", 1000, max_rounds=3)
