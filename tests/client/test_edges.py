"""Rare turns of a conversation, each of which must end in a clear outcome."""

import pytest
import trio

import trio_mcp
from tests.client.helpers import (
    LEGACY,
    Bench,
    Error,
    Fake,
    Hold,
    failure_of,
    settle,
    text,
    tool,
    warnings_of,
)
from trio_mcp import ProtocolError, TransportError
from trio_mcp.testing import Recorder, connect

STAMPS = {"createdAt": "2026-01-01T00:00:00Z", "lastUpdatedAt": "2026-01-01T00:00:00Z"}
TASK = {"resultType": "task", "taskId": "t", "status": "working", "ttlMs": None, **STAMPS}
LOG = {"method": "notifications/message", "params": {"level": "error", "data": "x"}}


async def test_misuse_of_a_client_is_named():
    async with connect(Bench(), era="modern", on_elicit=lambda _: ["Ann"]) as client:
        assert "pass `roots=`" in str(await failure_of(ValueError, client.set_roots, []))
        assert "returns a dict" in str(await failure_of(TypeError, client.call_tool, "ask"))
        with pytest.raises(ValueError, match="Say what to listen for"):
            client.listen()
    with pytest.raises(TypeError, match="not one string"):
        trio_mcp.Stdio("python", "server.py")


async def test_the_helpers_for_tests_say_what_is_wrong():
    with pytest.raises(ValueError, match="`transport` must be"):
        async with connect(Bench(), transport="pigeon"):
            pass
    async with connect(Bench(), era="modern", answers=["Ann"]) as client:
        assert (await client.call_tool("ask")).text == "Ann"
        assert "Your name?" in str(await failure_of(AssertionError, client.call_tool, "ask"))
    (wire := Recorder())("received", b"{")
    assert wire.received == [{"unreadable": b"{"}]


async def test_a_malformed_log_is_skipped_with_a_warning(era):
    logs = []
    async with (fake := Fake(era)).connect(on_log=logs.append) as client:
        fake.send(method="notifications/message", params={"level": 7})
        fake.send(**LOG)
        await settle()
        (warning,) = await warnings_of(client)
    assert ("Skipped a malformed" in warning, len(logs)) == (True, 1)


async def test_an_entry_without_a_name_is_quoted(era):
    async with Fake(era, {"tools/list": {"tools": [17, tool("a")]}}).connect() as client:
        assert [entry.name for entry in await client.list_tools()] == ["a"]
        assert "Left out '17'" in (await warnings_of(client))[0]


async def test_a_malformed_template_is_left_out(era):
    page = {"resourceTemplates": [{"name": "bad"}, {"name": "a", "uriTemplate": "a:{b}"}]}
    async with Fake(era, {"resources/templates/list": page}).connect() as client:
        assert [entry.name for entry in await client.list_resource_templates()] == ["a"]


async def test_a_full_cache_drops_its_oldest_result():
    result = {"contents": [{"uri": "a:b", "text": "x" * 24 * 2**20}], "ttlMs": 10**6}
    async with (fake := Fake("modern", {"resources/read": result})).connect() as client:
        for uri in ("a:1", "a:2", "a:3", "a:2"):
            await client.read_resource(uri)
        assert (client.statistics().cached_results, len(fake.find("resources/read"))) == (2, 3)


async def test_a_pinned_revision_that_is_refused_is_not_replaced():
    fake = Fake("legacy", {"initialize": Error(-32022, {"supported": [LEGACY]})})
    with pytest.raises(ProtocolError, match=f"server speaks.*{LEGACY}"):
        async with fake.connect(era="2025-03-26"):
            pass
    assert fake.methods == ["initialize"]


async def test_a_task_that_fails_without_a_reason_is_not_cancelled(autojump_clock):
    fake = Fake("modern", {"tools/call": TASK, "tasks/get": TASK | {"status": "failed"}})
    async with fake.connect() as client:
        assert "does not say why" in str(await failure_of(ProtocolError, client.call_tool, "a"))
    assert not fake.find("tasks/cancel")


async def test_a_task_is_cancelled_once_by_a_reset():
    async with (fake := Fake("modern", {"tools/call": TASK})).connect() as client:

        async def call():
            assert (await failure_of(TransportError, client.call_tool, "a")).may_have_run

        async with trio.open_nursery() as nursery:
            nursery.start_soon(call)
            await settle()
            await client.reset()
    assert [message["params"]["taskId"] for message in fake.find("tasks/cancel")] == ["t"]


@pytest.mark.parametrize("ending", ["cancel", "close"])
async def test_a_call_may_end_while_it_waits_for_its_logs(ending):
    def answer(request):
        if len(fake.find("tools/call")) == 2:
            fake.send(**LOG)
            return TASK if ending == "cancel" else text("ok")

    async def end():
        await settle()
        nursery.cancel_scope.cancel() if ending == "cancel" else await client.aclose()

    fake, hold = Fake("modern", {"tools/call": answer}), Hold()
    async with fake.connect(on_log=hold.wait) as client, trio.open_nursery() as nursery:
        nursery.start_soon(failure_of, TransportError, client.call_tool, "other")
        await settle()
        nursery.start_soon(end)
        assert (await client.call_tool("a")).text == "ok"
    assert len(fake.find("tasks/cancel")) == (ending == "cancel")


async def test_a_listener_hears_the_last_change_before_the_wire_ends(era):
    def tell(method, **params):
        ids = [request["id"] for request in fake.find("subscriptions/listen")]
        meta = {"io.modelcontextprotocol/subscriptionId": ids[0]} if ids else {}
        fake.send(method=f"notifications/{method}", params={"_meta": meta, **params})

    def acknowledge(request):
        tell("subscriptions/acknowledged", notifications=request["params"]["notifications"])

    fake = Fake(era, {"subscriptions/listen": acknowledge})
    async with fake.connect() as client, client.listen(tools=True) as changes:
        tell("tools/list_changed")
        fake.end.sink.close()
        await settle()
        assert (await anext(changes)).kind == "tools"
        assert "closed the connection" in str(await failure_of(TransportError, anext, changes))
        assert client.statistics().listeners == 1
