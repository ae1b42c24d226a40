"""Framing, the cap on calls and back-pressure, on streams in memory."""

import json
import tracemalloc
from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing

import trio_mcp
from tests.client.helpers import CANCELLED, Bench, Fake, Hold, cancel_when, failure_of, settle
from tests.stdio.helpers import call, texts
from trio_mcp import Limits
from trio_mcp.testing import connect

MIB = 2**20


@asynccontextmanager
async def wire_to(server):
    """A stream with no buffer of its own: a write waits until it is read."""
    ours, theirs = trio.testing.lockstep_stream_pair()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio_mcp.serve_stream, server, theirs)
        yield ours
        nursery.cancel_scope.cancel()


async def read_lines(stream, count):
    parts = []
    while count > 0:
        parts.append(await stream.receive_some())
        count -= parts[-1].count(b"\n")
    return b"".join(parts)


def cancel(id):
    notice = {"jsonrpc": "2.0", "method": CANCELLED, "params": {"requestId": id}}
    return json.dumps(notice).encode() + b"\n"


async def test_one_byte_at_a_time_reads_like_one_write():
    async with wire_to(Bench()) as stream:
        for byte in b"\xef\xbb\xbf" + call(1, text="😀\u2028")[:-1] + b"\r\n\r\n" + call(2):
            await stream.send_all(bytes([byte]))
        assert texts(await read_lines(stream, 2)) == {1: "😀\u2028", 2: "alive"}


async def test_a_line_past_the_limit_is_refused_at_once_in_bounded_memory():
    async with wire_to(Bench(limits=Limits(max_message_size=MIB))) as stream:
        tracemalloc.start()
        try:
            await stream.send_all(b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":"')
            for _ in range(100):
                await stream.send_all(b"x" * (MIB // 2))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert peak < 8 * MIB
        assert f"limit of {MIB} bytes" in texts(await read_lines(stream, 1))[1]
        await stream.send_all(b'"}\n' + call(2))
        assert texts(await read_lines(stream, 1)) == {2: "alive"}


async def test_a_cancel_in_the_same_write_as_its_call_is_honoured():
    async with wire_to(server := Bench()) as stream:
        await stream.send_all(b"".join(call(n, "hold") + cancel(n) for n in range(30)) + call("z"))
        server.held.release.set()
        await settle()
        assert texts(await read_lines(stream, 1)) == {"z": "alive"}


async def test_at_the_cap_calls_are_refused_but_answers_and_cancels_are_read(era):
    server, asked, reply = Bench(limits=Limits(max_calls=2)), trio.Event(), trio.Event()

    async def refused():
        await server.held.began.wait()
        await settle()
        error = await failure_of(trio_mcp.RemoteError, client.call_tool, "echo")
        assert (error.retryable, "limit 2" in str(error)) == (True, True)

    async def on_elicit(params):
        asked.set()
        await reply.wait()
        return {"value": "Ada"}

    async with (
        connect(server, era=era, on_elicit=on_elicit) as client,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(client.call_tool, "hold")
        nursery.start_soon(cancel_when, reply, client.call_tool, "hold")
        await refused()
        reply.set()
        await server.held.cancelled.wait()
        assert (await client.call_tool("ask")).text == "Ada"
        server.held.release.set()


async def test_a_client_that_does_not_read_stops_the_server_and_loses_nothing():
    server, runs, sent = Bench(), [], []

    @server.tool
    async def large() -> str:
        runs.append(1)
        return "x" * MIB

    async def flood():
        for n in range(5):
            await stream.send_all(b"".join(call(10 * n + i, "large") for i in range(10)))
            sent.append(n)
            await settle()

    async with wire_to(server) as stream, trio.open_nursery() as nursery:
        nursery.start_soon(flood)
        await settle(0.01)
        assert len(runs) < 8
        assert len(sent) < 5
        assert list(texts(await read_lines(stream, 50))) == list(range(50))


async def test_a_client_that_does_not_read_holds_up_a_tool_that_reports():
    server, reported = Bench(), []

    @server.tool
    async def verbose(ctx: trio_mcp.Context) -> str:
        for n in range(30):
            await ctx.progress(n, message="x" * MIB)
            reported.append(n)
        return "done"

    async with wire_to(server) as stream:
        await stream.send_all(
            call(1, "verbose").replace(b'"_meta": {', b'"_meta":{"progressToken":1,')
        )
        await settle()
        assert len(reported) < 8
        assert b'"done"' in (await read_lines(stream, 31)).splitlines()[-1]


async def test_a_server_that_floods_and_does_not_read_gets_only_so_many_refusals(autojump_clock):
    sent = []
    fake = Fake("modern")
    async with fake.connect(on_wire=lambda way, data: way == "sent" and sent.append(len(data))):
        fake.target.send = Hold().wait
        for _ in range(40):
            fake.send(id="x" * MIB, method="ping", params=7)
        await settle()
    assert 4 * MIB < sum(sent) < 20 * MIB


async def test_a_client_that_leaves_with_much_unread_and_calls_queued_ends_the_connection():
    server = Bench()

    @server.tool
    async def large() -> str:
        return "x" * MIB

    ours, theirs = trio.testing.lockstep_stream_pair()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio_mcp.serve_stream, server, theirs)
        await ours.send_all(b"".join(call(n, "large") for n in range(20)))
        await settle()
        await ours.aclose()


@pytest.mark.parametrize("name", ["leak", "leak_with_context", "leak_in_a_rerun"])
@pytest.mark.parametrize("then_wait", [False, True])
async def test_a_cancel_scope_that_a_tool_leaves_open_fails_only_its_call(
    era, transport, then_wait, name
):
    server, scopes = Bench(), []

    @server.tool(name="leak_in_a_rerun", rerun=True)
    @server.tool
    async def leak_with_context(ctx: trio_mcp.Context) -> None:
        await leak()

    @server.tool
    async def leak() -> None:
        # As an async generator does that yields inside a timeout and is not run to its end.
        scopes.append(trio.CancelScope().__enter__())
        if then_wait:
            scopes[0].cancel()
            await trio.sleep_forever()

    @server.tool
    async def bystander() -> str:
        scopes[0].cancel()
        await trio.lowlevel.checkpoint()
        return "unharmed"

    async with connect(server, era=era, transport=transport) as client:
        await failure_of(trio_mcp.RemoteError, client.call_tool, name)
        assert (await client.call_tool("bystander")).text == "unharmed"


@pytest.mark.filterwarnings("ignore:Async generator")
@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"task": True}, {"rerun": True}, {"timeout": 60}], ids=lambda o: "".join(o)
)
async def test_a_nursery_that_a_tool_leaves_open_fails_only_its_call(
    era, transport, options, is_kept
):
    server, kept, stopped = Bench(), [], trio.Event()

    async def background():
        try:
            await trio.sleep_forever()
        finally:
            stopped.set()

    async def items():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(background)
            yield "first"

    @server.tool(**options)
    async def first(ctx: trio_mcp.Context) -> str:
        kept.append(items())
        return await anext(kept[0] if is_kept else kept.pop())

    @server.tool
    async def bystander() -> str:
        async with trio.open_nursery():
            kept.clear()
            await trio.testing.wait_all_tasks_blocked()
        return "unharmed"

    async with connect(server, era=era, transport=transport) as client:
        await failure_of(trio_mcp.MCPError, client.call_tool, "first")
        await stopped.wait()
        assert (await client.call_tool("bystander")).text == "unharmed"
