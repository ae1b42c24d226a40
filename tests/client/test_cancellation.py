"""A cancel scope around a call cancels the handler, and the wire shows how."""

from functools import partial

import pytest
import trio
import trio.testing

import trio_mcp
from tests.client.helpers import (
    CANCELLED,
    Bench,
    Fake,
    Hold,
    after,
    assert_alive,
    cancel_when,
    channel_pair,
    failure_of,
    settle,
    text,
    warnings_of,
)
from trio_mcp.testing import Recorder, connect


def assert_withdrawn(wire, era, transport="memory"):
    """Modern HTTP closes the response stream. Everything else sends one notice."""
    id = wire.find("tools/call")[0]["id"]
    notices = [m["params"]["requestId"] for m in wire.sent if m.get("method") == CANCELLED]
    assert notices == ([] if (era, transport) == ("modern", "http") else [id])
    assert not [m for m in wire.received if m.get("id") == id and "method" not in m]


async def test_a_scope_inside_connect(era, transport):
    server, wire = Bench(), Recorder()
    async with connect(server, era=era, transport=transport, on_wire=wire) as client:
        await cancel_when(server.held.began, client.call_tool, "hold")
        await server.held.cancelled.wait()
        await assert_alive(client)
    assert_withdrawn(wire, era, transport)


@pytest.fixture
async def served(nursery, transport):
    """A server that outlives its client, so that only the wire can cancel its calls."""
    server = Bench(limits=trio_mcp.Limits(grace=3600))
    if transport == "http":
        return server, await nursery.start(trio_mcp.serve_http, server)
    ours, theirs = trio.testing.memory_stream_pair()
    nursery.start_soon(trio_mcp.serve_stream, server, theirs)
    return server, ours


async def test_a_scope_around_connect(era, transport, served):
    (server, target), wire = served, Recorder()

    async def use():
        async with trio_mcp.connect(target, era=era, on_wire=wire) as client:
            await client.call_tool("hold")

    await cancel_when(server.held.began, use)
    await server.held.cancelled.wait()
    assert_withdrawn(wire, era, transport)


async def test_a_scope_around_run_client_and_its_caller(era, transport, served):
    (server, target), wire = served, Recorder()
    async with trio.open_nursery() as nursery:
        client = await nursery.start(partial(trio_mcp.run_client, target, era=era, on_wire=wire))
        nursery.start_soon(client.call_tool, "hold")
        await server.held.began.wait()
        nursery.cancel_scope.cancel()
    await server.held.cancelled.wait()
    assert_withdrawn(wire, era, transport)


async def test_closing_withdraws_the_calls_of_other_tasks(era, transport, served):
    (server, target), wire = served, Recorder()
    async with trio.open_nursery() as nursery:
        client = await nursery.start(partial(trio_mcp.run_client, target, era=era, on_wire=wire))
        nursery.start_soon(failure_of, trio_mcp.TransportError, client.call_tool, "hold")
        await server.held.began.wait()
        await client.aclose()
    await server.held.cancelled.wait()
    assert_withdrawn(wire, era, transport)


async def test_a_call_that_is_cancelled_beforehand_sends_nothing(era, transport):
    async with connect(Bench(), era=era, transport=transport, on_wire=(wire := Recorder())) as c:
        before = len(wire.sent)
        for use in (partial(c.call_tool, "echo"), partial(c.notify, "x"), c.list_tools, c.reset):
            with trio.CancelScope() as scope:
                scope.cancel()
                await use()
            assert scope.cancelled_caught
        assert wire.sent[before:] == []


async def test_cancelling_during_an_elicitation_stops_the_callback_and_the_tool(era, transport):
    server, person = Bench(), Hold()
    async with connect(server, era=era, transport=transport, on_elicit=person.wait) as client:
        await cancel_when(person.began, client.call_tool, "ask")
        await server.asking.cancelled.wait()
        await person.cancelled.wait()
        await assert_alive(client)


async def test_closing_during_an_elicitation_stops_the_callback_and_the_tool(era, served):
    (server, target), person = served, Hold()

    async def call():
        error = await failure_of(trio_mcp.TransportError, client.call_tool, "ask")
        assert error.may_have_run

    async with (
        trio.open_nursery() as nursery,
        trio_mcp.connect(target, era=era, on_elicit=person.wait) as client,
    ):
        nursery.start_soon(call)
        await person.began.wait()
    assert person.cancelled.is_set()
    await server.asking.cancelled.wait()


async def test_a_legacy_server_that_gives_up_cancels_the_callback(transport):
    server, person, wire = Bench(), Hold(), Recorder()

    @server.tool
    async def impatient(ctx: trio_mcp.Context) -> str:
        await cancel_when(person.began, ctx.elicit, "Well?", bool)
        await person.cancelled.wait()
        return "gave up"

    options = {"era": "legacy", "on_elicit": person.wait, "on_wire": wire}
    async with connect(server, transport=transport, **options) as client:
        assert (await client.call_tool("impatient")).text == "gave up"
    assert (
        wire.find(CANCELLED)[0]["params"]["requestId"] == wire.find("elicitation/create")[0]["id"]
    )
    assert not [message for message in wire.sent if "method" not in message]


async def test_cancelling_a_call_that_became_a_task_cancels_the_task(transport):
    server, work, wire = Bench(), Hold(), Recorder()

    @server.tool(task=True)
    async def long() -> None:
        await work.wait()

    async with connect(server, era="modern", transport=transport, on_wire=wire) as client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.call_tool, "long")
            await wire.wait_for("tasks/get")
            nursery.cancel_scope.cancel()
        await work.cancelled.wait()
    assert len(wire.find("tasks/cancel")) == 1


@pytest.mark.parametrize("upstream_era", ["modern", "legacy"])
async def test_a_gateway_passes_on_progress_logs_questions_and_cancellation(
    era, transport, upstream_era
):
    server, gateway, person = Bench(), trio_mcp.Server("gateway"), Hold()
    heard, answers = [], ["Ada"]

    @gateway.tool
    async def relay(name: str, arguments: dict, ctx: trio_mcp.Context) -> str:
        return (await upstream.call_tool(name, arguments, forward_to=ctx)).text

    async def on_elicit(params):
        return {"value": answers.pop()} if answers else await person.wait()

    options = {"on_elicit": on_elicit, "on_log": lambda params: heard.append(params.data)}
    async with (
        connect(server, era=upstream_era, on_elicit=lambda _: None) as upstream,
        connect(gateway, era=era, transport=transport, **options) as client,
    ):

        async def call(name, **arguments):
            arguments = {"name": name, "arguments": arguments}
            return await client.call_tool(
                "relay", arguments, on_progress=lambda n, *_: heard.append(n)
            )

        await call("chatter", count=2)
        assert heard == [1, "1", 2, "2"]
        assert (await call("ask")).text == "Ada"
        await cancel_when(person.began, call, "ask")
        await server.asking.cancelled.wait()
        await person.cancelled.wait()
        await cancel_when(server.held.began, call, "hold")
        await server.held.cancelled.wait()


async def test_with_a_full_outbox_a_caller_leaves_at_once_and_no_message_is_cut(
    era, autojump_clock
):
    server, wire, gate = Bench(), Recorder(), trio.Lock()
    (ours, near), (far, theirs) = channel_pair(0), channel_pair()

    async def carry(source, sink, lock):
        async for message in source:
            async with lock:
                await sink.send(message)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio_mcp.serve_stream, server, theirs)
        nursery.start_soon(carry, near, far, gate)
        nursery.start_soon(carry, far, near, trio.Lock())
        async with trio_mcp.connect(ours, era=era, on_wire=wire) as client:
            async with gate, trio.open_nursery() as calls:
                for _ in range(2):
                    calls.start_soon(client.call_tool, "hold")
                await settle()
                for _ in range(20):
                    calls.start_soon(client.call_tool, "echo", {"text": "x" * 2**20})
                await settle()
                calls.cancel_scope.cancel()
            assert trio.current_time() == 0
            sent = [message["id"] for message in wire.find("tools/call")]
            assert len(sent) < 10
            assert sorted(m["params"]["requestId"] for m in wire.find(CANCELLED)) == sent
            await server.held.cancelled.wait()
            await assert_alive(client)
        nursery.cancel_scope.cancel()


async def test_a_peer_that_never_reads_cannot_hold_up_the_close(autojump_clock):
    ours, _ = trio.testing.lockstep_stream_pair()
    with trio.move_on_after(1):
        async with trio_mcp.connect(ours):
            pass
    assert trio.current_time() <= 1 + 10


@pytest.mark.parametrize("era", ["auto", "modern", "legacy"])
async def test_a_handshake_is_never_cancelled_on_the_wire(era, autojump_clock):
    fake, wire = Fake("legacy", {"server/discover": None, "initialize": None}), Recorder()
    with trio.move_on_after(60):
        async with fake.connect(era=era, on_wire=wire):
            pass
    assert wire.sent
    assert not wire.find(CANCELLED)
    assert fake.target.closed


async def test_late_repeated_and_unknown_answers_and_progress_are_dropped(era, autojump_clock):
    fake, heard = Fake(era, {"tools/call": None}), []
    async with fake.connect(on_notification=lambda *args: heard.append(args)) as client:
        with trio.move_on_after(1):
            await client.call_tool("slow", on_progress=lambda *args: heard.append(args))
        late = fake.find("tools/call")[0]["id"]

        def answer(request):
            fake.send(
                method="notifications/progress", params={"progressToken": late, "progress": 1}
            )
            fake.send(method=CANCELLED, params={"requestId": 999})
            for id, value in ((late, "late"), (999, "?"), ("x", "?"), (request["id"], "first")):
                fake.send(id=id, result=text(value))
            return text("second")

        fake.script["tools/call"] = answer
        for _ in range(2):
            assert (await client.call_tool("quick")).text == "first"
        assert await warnings_of(client) == []
    assert heard == []
    assert len(fake.find(CANCELLED)) == 1


@pytest.mark.parametrize("passes", range(10))
async def test_a_cancel_that_races_the_answer_leaves_at_most_one(era, passes):
    server, wire = Bench(), Recorder()
    async with connect(server, era=era, on_wire=wire) as client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.call_tool, "hold")
            await server.held.began.wait()
            server.held.release.set()
            for _ in range(passes):
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()
        id = wire.find("tools/call")[0]["id"]
        for target in (id, id, 999, "x", None, [1]):
            await client.notify(CANCELLED, {"requestId": target})
        await assert_alive(client)
    assert len([message for message in wire.received if message.get("id") == id]) <= 1


async def test_a_cancel_hits_only_its_own_call_though_calls_take_turns_in_a_scope(era):
    server, wire = Bench(), Recorder()
    async with connect(server, era=era, on_wire=wire) as client:
        for _ in range(3):
            await assert_alive(client)
        ended = [message["id"] for message in wire.sent if "id" in message]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.call_tool, "hold")
            await server.held.began.wait()
            for id in ended:
                await client.notify(CANCELLED, {"requestId": id})
            await settle()
            assert server.statistics().requests_in_flight == 1
            nursery.cancel_scope.cancel()
        await settle()
        assert server.statistics().requests_in_flight == 0
        for _ in range(3):
            await assert_alive(client)


async def test_a_tool_whose_clean_up_fails_does_not_raise_into_the_block(era, autojump_clock):
    server = Bench()

    async def fail_on_exit():
        try:
            await trio.sleep_forever()
        finally:
            await trio.sleep(1 / 0)

    @server.tool
    async def messy() -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fail_on_exit)
            await trio.sleep_forever()

    ours, theirs = channel_pair()
    with trio.move_on_after(1) as scope:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio_mcp.serve_stream, server, theirs)
            async with trio_mcp.connect(ours, era=era) as client:
                await client.call_tool("messy")
    assert scope.cancelled_caught


async def test_a_task_whose_creation_crossed_the_cancel_is_cancelled(autojump_clock):
    fake = Fake("modern", {"tools/call": after(2, {"resultType": "task", "taskId": "late"})})
    async with fake.connect() as client:
        with trio.move_on_after(1):
            await client.call_tool("t")
        await trio.sleep(2)
    assert [request["params"]["taskId"] for request in fake.find("tasks/cancel")] == ["late"]
