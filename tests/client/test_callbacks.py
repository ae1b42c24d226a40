"""Progress, logs, questions and changes on their way to the user's code."""

from contextvars import ContextVar
from functools import partial

import pytest
import trio

import trio_mcp
from tests.client.helpers import Bench, Error, Fake, Hold, assert_alive, failure_of, settle, text
from trio_mcp import Change, types
from trio_mcp.testing import Recorder, connect


async def dawdle(passes):
    for _ in range(passes):
        await trio.lowlevel.checkpoint()


@pytest.mark.parametrize("passes", [0, 7])
async def test_progress_and_logs_arrive_in_order_before_the_call_returns(era, transport, passes):
    heard = []

    async def hear(value, *_):
        await dawdle(passes)
        heard.append(getattr(value, "data", value))

    async with connect(Bench(), era=era, transport=transport, on_log=hear) as client:
        await client.call_tool("chatter", {"count": 50}, on_progress=hear)
        assert heard == [value for n in range(1, 51) for value in (n, str(n))]


async def test_each_of_several_calls_has_its_progress_and_logs_in_order(era, transport):
    logs = []

    async def on_log(params):
        await dawdle(9 if params.data.endswith("1") else 1)
        logs.append(params.data)

    async def call(tag):
        progress = []
        arguments = {"count": 20, "tag": tag}
        await client.call_tool("chatter", arguments, on_progress=lambda n, *_: progress.append(n))
        assert progress == list(range(1, 21))
        assert [log for log in logs if log[0] == tag] == [f"{tag}{n}" for n in range(1, 21)]

    async with (
        connect(Bench(), era=era, transport=transport, on_log=on_log) as client,
        trio.open_nursery() as nursery,
    ):
        for tag in "abcd":
            nursery.start_soon(call, tag)


async def test_a_log_does_not_overtake_one_that_came_while_its_call_was_alone(era):
    logs, slow = [], Hold()

    async def on_log(params):
        if params.data == 1:
            await slow.wait()
        logs.append(params.data)

    def log(n):
        fake.send(method="notifications/message", params={"level": "info", "data": n})

    fake = Fake(era, {"tools/call": None})
    async with fake.connect(on_log=on_log) as client, trio.open_nursery() as nursery:
        for n in (1, 3):
            nursery.start_soon(client.call_tool, "t")
            await settle()
            log(n)
            log(n + 1)
            await settle()
        slow.release.set()
        await settle()
        nursery.cancel_scope.cancel()
    assert logs == [1, 2, 3, 4]


async def test_every_callback_may_call_the_client(era, transport):
    calls = []

    async def reenter(*_):
        calls.append((await client.call_tool("echo", {"text": "inner"})).text)
        return {"value": calls[-1]}

    options = {"on_elicit": reenter, "on_log": reenter}
    async with connect(Bench(), era=era, transport=transport, **options) as client:
        assert (await client.call_tool("ask")).text == "inner"
        await client.call_tool("chatter", {"count": 3}, on_progress=reenter)
        assert len(calls) == 7


async def test_a_log_callback_that_calls_the_client_works_through_a_long_backlog(era, caplog):
    heard, done = [], trio.Event()

    async def on_log(params):
        await client.call_tool("t")
        heard.append(params.data)
        if params.data == 499:
            done.set()

    async with (fake := Fake(era, {"tools/call": text("")})).connect(on_log=on_log) as client:
        for n in range(500):
            fake.send(method="notifications/message", params={"level": "info", "data": n})
        await done.wait()
    assert (heard, caplog.records) == (list(range(500)), [])


async def test_a_stuck_callback_holds_up_no_other_call(era, transport):
    stuck = Hold()
    async with (
        connect(Bench(), era=era, transport=transport, on_elicit=stuck.wait) as client,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(client.call_tool, "ask")
        nursery.start_soon(
            partial(client.call_tool, "chatter", {"count": 500}, on_progress=stuck.wait)
        )
        await stuck.began.wait()
        await assert_alive(client)
        nursery.cancel_scope.cancel()


async def test_a_failing_progress_callback_raises_in_its_caller_and_cancels_the_call(
    era, transport
):
    server = Bench()

    @server.tool
    async def work(ctx: trio_mcp.Context) -> None:
        server.held.began.set()
        try:
            await ctx.progress(1)
            await trio.sleep_forever()
        finally:
            server.held.cancelled.set()

    async with connect(server, era=era, transport=transport) as client:
        with pytest.raises(ZeroDivisionError):
            await client.call_tool("work", on_progress=lambda *_: 1 / 0)
        await server.held.cancelled.wait()
        await assert_alive(client)


async def test_failing_observers_are_logged_and_harm_nothing(era, caplog):
    def fail(*_):
        raise ZeroDivisionError

    fake = Fake(era, {"tools/call": text("alive")})
    async with fake.connect(on_wire=fail, on_log=fail, on_notification=fail) as client:
        fake.send(method="notifications/message", params={"level": "info", "data": 1})
        fake.send(method="custom/news")
        await settle()
        await assert_alive(client)
    assert "`on_wire` failed" in caplog.messages
    assert caplog.messages.count("A notification callback failed") == 2


async def test_an_accepted_answer_gets_the_defaults_that_it_omits(era, transport):
    server = Bench()
    fields = {
        "name": {"type": "string", "default": "Ada"},
        "age": {"type": "integer", "default": 36},
        "admin": {"type": "boolean", "default": False},
        "note": {"type": "string"},
    }

    @server.tool
    async def form(ctx: trio_mcp.Context) -> dict:
        return {"got": await ctx.elicit("Who?", {"type": "object", "properties": fields})}

    answers = [{"age": 0, "note": None}, None]
    async with connect(server, era=era, transport=transport, answers=answers) as client:
        got = [(await client.call_tool("form")).structured_content["got"] for _ in answers]
    assert got == [{"name": "Ada", "age": 0, "admin": False}, None]


async def test_sampling_roots_and_url_questions_are_answered(era, transport, tmp_path):
    server = Bench()

    @server.tool
    async def survey(ctx: trio_mcp.Context) -> str:
        went = await ctx.elicit_url("Sign in", "https://example.com/")
        return f"{went} {(await ctx.sample('Hi')).text} {(await ctx.roots())[0].uri}"

    options = {"on_elicit": lambda _: True, "on_sample": lambda _: "Hello", "roots": [tmp_path]}
    async with connect(server, era=era, transport=transport, **options) as client:
        assert (await client.call_tool("survey")).text == f"True Hello {tmp_path.as_uri()}"
        await client.set_roots([types.Root("file:///other")])
        assert (await client.call_tool("survey")).text == "True Hello file:///other"


async def test_a_callback_of_none_declares_nothing(era):
    async with connect(Bench(), era=era, on_elicit=None, on_log=None) as client:
        await failure_of(trio_mcp.CapabilityError, client.call_tool, "ask")


async def test_idle_timeout_spares_progress_callbacks_and_listeners(era, autojump_clock):
    server = Bench()

    @server.tool
    async def slow(ctx: trio_mcp.Context) -> str:
        for n in range(5):
            await trio.sleep(4)
            await ctx.progress(n)
        return str(await ctx.elicit("Go on?", bool))

    async def think(*_):
        await trio.sleep(100)
        return {"value": True}

    async with (
        connect(server, era=era, idle_timeout=5, on_elicit=think) as client,
        client.listen(tools=True) as changes,
    ):
        assert (await client.call_tool("slow")).text == "True"
        assert (await client.call_tool("slow", on_progress=think)).text == "True"
        server.list_changed("tools")
        assert await anext(changes) == Change("tools")


def with_notes():
    server = Bench()

    @server.resource("notes://{name}")
    async def note(name: str) -> str:
        return name

    return server


async def test_a_listener_that_never_reads_holds_up_nobody(era, transport):
    server = with_notes()
    async with (
        connect(server, era=era, transport=transport) as client,
        client.listen(uris=["notes://a"]) as deaf,
        client.listen(uris=["notes://a"]) as keen,
    ):
        for _ in range(50):
            server.resource_updated("notes://a")
            assert await anext(keen) == Change("resource", "notes://a")
        await assert_alive(client)
        await client.aclose()
        assert [change async for change in deaf] == [Change("resource", "notes://a")]


async def test_one_listener_leaving_does_not_unsubscribe_another(era, transport):
    server, wire = with_notes(), Recorder()
    async with connect(server, era=era, transport=transport, on_wire=wire) as client:
        async with client.listen(uris=["notes://a"]) as changes:
            async with client.listen(uris=["notes://a", "notes://b"]):
                pass
            if era == "legacy":
                left = await wire.wait_for("resources/unsubscribe")
                assert left["params"] == {"uri": "notes://b"}
            server.resource_updated("notes://b")
            server.resource_updated("notes://a")
            assert await anext(changes) == Change("resource", "notes://a")
        assert client.statistics().listeners == 0


async def test_a_refused_subscription_fails_only_its_listener():
    def subscribe(request):
        return Error(-32602) if request["params"]["uri"] == "a://bad" else {}

    fake = Fake("legacy", {"resources/subscribe": subscribe})
    async with fake.connect() as client, trio.open_nursery() as nursery:
        enter = client.listen(uris=["a://bad"]).__aenter__
        nursery.start_soon(failure_of, trio_mcp.InvalidParamsError, enter)
        async with client.listen(uris=["a://good"]) as changes:
            fake.send(method="notifications/resources/updated", params={"uri": "a://good"})
            assert (await anext(changes)).uri == "a://good"


async def test_a_listener_outlives_a_reset_and_is_told_of_the_gap(era, transport):
    server = with_notes()
    async with (
        connect(server, era=era, transport=transport) as client,
        client.listen(uris=["notes://a"]) as changes,
    ):
        await client.reset()
        assert (await anext(changes)).uri == "notes://a"
        server.resource_updated("notes://a")
        assert (await anext(changes)).uri == "notes://a"


async def test_context_variables_do_not_pass_from_call_to_call(era, transport):
    server, fresh, shared = Bench(), ContextVar("fresh", default=None), ContextVar("shared")
    shared.set(original := [])

    @server.tool
    async def taint(which: int) -> bool:
        is_clean = fresh.get() is None and shared.get() is original
        (fresh, shared)[which].set([])
        return is_clean

    async def call(which):
        assert (await client.call_tool("taint", {"which": which})).text == "true"

    async with (
        connect(server, era=era, transport=transport) as client,
        trio.open_nursery() as nursery,
    ):
        for n in range(20):
            nursery.start_soon(call, n % 2)


async def test_the_context_of_the_task_that_resets_does_not_reach_later_calls(era):
    server, user = Bench(), ContextVar("user", default="nobody")

    @server.tool
    async def who(ctx: trio_mcp.Context) -> str:
        return f"{user.get()} {await ctx.elicit('Who?', str)}"

    async def reset():
        user.set("somebody")
        await client.reset()

    async with connect(server, era=era, on_elicit=lambda _: {"value": user.get()}) as client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(reset)
        assert (await client.call_tool("who")).text == "nobody nobody"
