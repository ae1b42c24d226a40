"""Input past each limit, sent raw to a server whose memory is capped."""

import resource
import time

import trio

from benchmarks.harness import MIB, expect
from trio_mcp import codec

MEMORY_CAP = 512 * MIB
META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {
        "elicitation": {},
        "extensions": {"io.modelcontextprotocol/tasks": {}},
    },
}
HEAD = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
CHUNK = b"x" * MIB


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))


def request(id, method, **params):
    return codec.encode(codec.Request(id, method, params | {"_meta": META})) + b"\n"


def calls(name, count, **arguments):
    return [
        b"".join(request(n, "tools/call", name=name, arguments=arguments) for n in range(count))
    ]


def cases(http, tcp):
    """A title, a port, what to send (up to a GiB), and what the refusal says."""
    uris = {"resourceSubscriptions": [f"doc://{n}" for n in range(100_000)]}
    chunked = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"
    yield "Endless line", tcp, [CHUNK] * 1024, b"max_message_size"
    yield "Nesting", tcp, [b"[" * 10 * MIB + b"\n"], b"nested too deeply"
    yield "Requests in flight", tcp, calls("hang", 100_000), b"Too many requests in flight"
    yield "Suspended calls", tcp, calls("ask", 15_000, token=1), b"waiting for an answer (limit"
    yield "Tasks", tcp, calls("hang_task", 15_000), b"Too many tasks"
    listen = [request(1, "subscriptions/listen", notifications=uris)]
    yield "Subscriptions", tcp, listen, b"Too many resource subscriptions"
    yield "Declared body", http, [HEAD + b"Content-Length: 9999999999\r\n\r\n"], b" 413 "
    yield "Endless body", http, [chunked, *[b"100000\r\n%b\r\n" % CHUNK] * 1024], b" 413 "
    yield "Endless header", http, [HEAD + b"X: ", *[CHUNK] * 1024], b" 431 "


async def refusal_time(port, parts, wanted):
    async def send():
        try:
            for part in parts:
                await stream.send_all(part)
        except trio.BrokenResourceError:
            pass

    start, tail = time.perf_counter(), b""
    async with (
        await trio.open_tcp_stream("127.0.0.1", port) as stream,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(send)
        with trio.fail_after(30):
            while wanted not in tail:
                data = await stream.receive_some()
                expect(bool(data), True)
                tail = tail[-200:] + data
        nursery.cancel_scope.cancel()
    return time.perf_counter() - start
