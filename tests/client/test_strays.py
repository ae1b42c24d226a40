"""Messages on a shared wire that name no request."""

import json

import pytest
import trio

import trio_mcp
from tests.client.helpers import CANCELLED, Fake, after, failure_of, settle, text
from trio_mcp.testing import connect

FORM = {"message": "Ada's secret?", "requestedSchema": {"type": "object", "properties": {}}}


@pytest.mark.parametrize(
    ("user", "pause", "is_passed_on"), [("bo", 0, False), ("ada", 0, True), ("bo", 61, True)]
)
async def test_the_last_words_of_a_cancelled_call_reach_no_other_user(
    user, pause, is_passed_on, autojump_clock
):
    async def speak(request):
        if request["params"]["name"] == "hang":
            return None
        fake.send(method="notifications/message", params={"level": "error", "data": "secret"})
        fake.send(id="q", method="elicitation/create", params=FORM)
        await trio.sleep(1)
        return text("done")

    def hearing(heard):
        return {
            "on_log": lambda params: heard.append("log"),
            "on_elicit": lambda params: heard.append("question"),
        }

    fake, gateway = Fake("legacy", {"tools/call": speak}), trio_mcp.Server("gateway")
    by_gateway, by_user = [], []

    @gateway.tool
    async def relay(name: str, ctx: trio_mcp.Context) -> str:
        return (await upstream.call_tool(name, forward_to=ctx)).text

    async with fake.connect(**hearing(by_gateway)) as upstream:
        async with connect(gateway, user="ada") as ada:
            with trio.move_on_after(1):
                await ada.call_tool("relay", {"name": "hang"})
        await trio.sleep(pause)
        async with connect(gateway, user=user, **hearing(by_user)) as client:
            assert (await client.call_tool("relay", {"name": "speak"})).text == "done"
    # A legacy server may log about a call long after it has answered, so no user hears that.
    assert by_user == ["question"] * is_passed_on
    assert sorted(by_gateway) == ["log", "question"][: 2 - is_passed_on]


async def test_the_logs_of_one_clients_parallel_calls_are_passed_on(era):
    inner, gateway, heard, running = trio_mcp.Server("in"), trio_mcp.Server("out"), [], []

    @inner.tool
    async def speak(ctx: trio_mcp.Context) -> None:
        running.append(ctx)
        while len(running) < 2:
            await trio.lowlevel.checkpoint()
        await ctx.log("error", "rows skipped")

    @gateway.tool
    async def relay(ctx: trio_mcp.Context) -> None:
        await upstream.call_tool("speak", forward_to=ctx)

    async with (
        connect(inner, era=era) as upstream,
        connect(gateway, on_log=lambda log: heard.append(log.data)) as client,
        trio.open_nursery() as nursery,
    ):
        for _ in range(2):
            nursery.start_soon(client.call_tool, "relay")
    assert heard == ["rows skipped"] * 2


async def test_calls_that_the_server_could_not_read_fail_once_the_others_are_answered(
    autojump_clock,
):
    def answer(request):
        if request["params"]["name"] == "slow":
            return after(30, text("ok"))(request)
        fake.send(id=None, error={"code": -32700, "message": "Unreadable"})

    async def slow():
        assert (await client.call_tool("slow")).text == "ok"

    fake = Fake("legacy", {"tools/call": answer})
    async with fake.connect() as client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(slow)
            for _ in range(2):
                nursery.start_soon(failure_of, trio_mcp.RemoteError, client.call_tool, "bad")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(slow)
            with trio.move_on_after(5) as scope:
                await client.call_tool("bad")
        assert scope.cancelled_caught


@pytest.mark.parametrize("code", [-32700, -32600])
async def test_a_lone_call_that_the_server_could_not_read_fails(era, code, autojump_clock):
    error = {"code": code, "message": "Unreadable"}
    fake = Fake(era, {"tools/call": lambda _: fake.send(id=None, error=error)})
    async with fake.connect() as client:
        failure = await failure_of(trio_mcp.RemoteError, client.call_tool, "a")
        await settle()
        assert (failure.code, failure.message) == (code, "Unreadable")
        assert len(fake.find(CANCELLED)) == 1


@pytest.mark.parametrize(("code", "seconds"), [(-32700, 1), (-32601, 100)])
async def test_an_error_about_a_notification_fails_no_call(code, seconds, autojump_clock):
    def answer(request):
        fake.send(id=None, error={"code": code, "message": "What is `initialized`?"})
        return after(seconds, text("ok"))(request)

    async with (fake := Fake("legacy", {"tools/call": answer})).connect() as client:
        assert (await client.call_tool("a")).text == "ok"
        await trio.sleep(10)
    assert not fake.find(CANCELLED)


@pytest.mark.parametrize("wanted", ["file:///a", "file:///a/", "file:///a/b", "file:///"])
async def test_an_update_inside_a_resource_reaches_its_listener(wanted):
    fake = Fake("legacy", {"resources/subscribe": {}, "resources/unsubscribe": {}})
    async with fake.connect() as client, client.listen(uris=[wanted]) as changes:
        for uri in ("other:///a/b", "file:///a/b"):
            fake.send(method="notifications/resources/updated", params={"uri": uri})
        assert (await anext(changes)).uri == "file:///a/b"


async def test_a_banner_without_a_newline_does_not_hide_the_first_answer(era, autojump_clock):
    fake = Fake(era)
    ((method, result), *_) = fake.script.items()

    def greet(request):
        answer = json.dumps({"result": result, "jsonrpc": "2.0", "id": request["id"]})
        fake.end.sink.send_nowait(f"starting{answer}".encode())

    fake.script[method] = greet
    async with fake.connect(era=era) as client:
        assert (client.era, trio.current_time()) == (era, 0)
