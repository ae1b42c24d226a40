"""The lifespan, middleware, and what a call knows."""

import math
import threading
from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing

import trio_mcp
from trio_mcp import Context, RateLimit, RemoteError, RPCError, Server, testing


def with_lifespan():
    steps = []

    @asynccontextmanager
    async def lifespan(server):
        steps.append("open")
        async with trio.open_nursery():
            yield {"db": len(steps)}
        await trio.lowlevel.checkpoint()
        steps.append("close")

    server = Server("lived", lifespan=lifespan)

    @server.tool
    async def state(ctx: Context) -> int:
        return ctx.state["db"]

    return server, steps


async def test_a_start_that_is_cancelled_while_the_store_is_slow_ends_the_lifespan_in_order():
    class Slow(trio_mcp.MemoryStore):
        async def subscribe(self, *_):
            scope.cancel()
            await trio.sleep_forever()

    server, steps = with_lifespan()
    server.store = Slow()
    with trio.CancelScope() as scope:
        async with server.running():
            steps.append("never")
    assert steps == ["open", "close"]


async def test_a_start_that_is_cancelled_already_ends_the_lifespan_in_order():
    server, steps = with_lifespan()
    with trio.CancelScope() as scope:
        scope.cancel()
        async with server.running():
            steps.append("never")
    assert (scope.cancelled_caught, steps) == (True, ["open", "close"])


async def test_a_limit_of_time_may_be_infinite():
    server = Server("patient", limits=trio_mcp.Limits(task_ttl=math.inf, suspend_ttl=math.inf))

    async def ask(ctx: Context) -> int:
        return await ctx.elicit("How many?", int)

    for option in ("task", "rerun"):
        server.tool(ask, name=option, **{option: True})
        async with testing.connect(server, answers=[3]) as client:
            assert (await client.call_tool(option)).text == "3"


async def test_the_lifespan_gives_state_and_is_shared_within_a_block(connect):
    server, steps = with_lifespan()
    async with connect(server) as outer, testing.connect(server) as inner:
        assert (await outer.call_tool("state")).text == (await inner.call_tool("state")).text == "1"
    assert steps == ["open", "close"]


@pytest.mark.parametrize("how", ["cancelled", "raised"])
async def test_the_lifespan_cleans_up_however_the_block_ends(how):
    server, steps = with_lifespan()
    with trio.CancelScope() as scope, pytest.raises(KeyError):
        async with server.running():
            if how == "raised":
                raise KeyError
            scope.cancel()
            await trio.sleep_forever()
    assert steps == ["open", "close"]


async def test_a_lifespan_that_fails_is_a_plain_exception():
    @asynccontextmanager
    async def lifespan(server):
        raise OSError("no database")
        yield

    with pytest.raises(OSError, match="no database"):
        async with trio_mcp.connect(Server("broken", lifespan=lifespan)):
            pass


async def test_one_in_memory_client_ending_does_not_stop_another(nursery):
    server, _ = with_lifespan()
    first = await nursery.start(trio_mcp.run_client, server)
    second = await nursery.start(trio_mcp.run_client, server)
    await first.aclose()
    await trio.testing.wait_all_tasks_blocked()
    assert not (await second.call_tool("state")).is_error


async def test_middleware_wraps_every_request_in_order(connect):
    seen = []

    async def outer(ctx, call_next):
        if ctx.name == "secret":
            raise RPCError(403, "Not you")
        result = await call_next(ctx)
        seen.append(("outer", ctx.method, getattr(result, "text", None)))
        return result

    async def inner(ctx, call_next):
        seen.append(("inner", ctx.method, ctx.params.get("arguments")))
        return await call_next(ctx)

    server = Server("layered", middleware=[outer, inner])
    server.tool(lambda word: word, name="echo")
    async with connect(server) as client:
        await client.call_tool("echo", {"word": "hi"})
        with pytest.raises(RemoteError, match="Not you"):
            await client.call_tool("secret")
    assert seen[0][1] in ("server/discover", "initialize")
    assert seen[2:] == [("inner", "tools/call", {"word": "hi"}), ("outer", "tools/call", "hi")]


async def test_a_deadline_in_middleware_cancels_the_tool(era, autojump_clock):
    async def deadline(ctx, call_next):
        with trio.move_on_after(5):
            return await call_next(ctx)
        raise RPCError(408, "Too slow")

    server, stopped = Server("timed", middleware=[deadline]), trio.Event()

    @server.tool
    async def hang(ctx: Context):
        try:
            await trio.sleep_forever()
        finally:
            stopped.set()

    async with testing.connect(server, era=era) as client:
        with pytest.raises(RemoteError, match="Too slow"):
            await client.call_tool("hang")
        await stopped.wait()


async def test_each_user_has_a_rate_limit_of_their_own(autojump_clock):
    server = Server("limited", middleware=[RateLimit(2, burst=3)])
    async with testing.connect(server, user="ann") as ann, testing.connect(server, user="bo") as bo:
        await ann.ping()
        await ann.ping()
        with pytest.raises(RemoteError, match="Too many") as caught:
            await ann.ping()
        await bo.ping()
        assert (caught.value.retryable, caught.value.data) == (True, {"retryAfterMs": 500})
        await trio.sleep(0.5)
        await ann.ping()


async def test_a_call_knows_its_client(server, connect, transport):
    @server.tool
    async def who(ctx: Context) -> list[str | bool | None]:
        host = "host" in ctx.headers
        return [
            ctx.user.id,
            ctx.client_info.name,
            ctx.protocol_version,
            ctx.supports("roots"),
            host,
        ]

    async with connect(server, user="ann", roots=[]) as client:
        result = await client.call_tool("who")
        expected = ["ann", "trio-mcp", client.protocol_version, True, transport == "http"]
    assert result.structured_content == {"result": expected}


async def test_progress_must_rise_and_logs_respect_the_level(server, connect):
    kept = []

    @server.tool
    async def chatty(ctx: Context):
        kept.append(ctx)
        for progress in (0, 2, 2, 1, float("nan"), 3):
            await ctx.progress(progress)
        await ctx.log("info", "hidden")
        await ctx.log("error", {"shown": None}, "db")

    seen, logs = [], []
    async with connect(server, on_log=logs.append, log_level="warning") as client:
        await client.call_tool("chatty", on_progress=lambda n, *_: seen.append(n))
        await kept[0].log("error", "after the response")
        await client.ping()
    assert seen == [0, 2, 3]
    assert [(log.level, log.data, log.logger) for log in logs] == [("error", {"shown": None}, "db")]


async def test_statistics_count_what_is_going_on(server, era):
    @server.tool
    async def look() -> int:
        return server.statistics().requests_in_flight

    async with testing.connect(server, era=era) as client, client.listen(tools=True):
        assert (await client.call_tool("look")).text == {"modern": "2", "legacy": "1"}[era]
        assert server.statistics().listeners == 1
    assert server.statistics().requests_in_flight == 0


async def test_stuck_threads_hold_up_no_other_call_and_are_bounded(server, monkeypatch):
    monkeypatch.setattr("trio_mcp.tools.threads.MAX_THREADS", 1)
    monkeypatch.setattr("trio_mcp.tools.threads.MAX_LEFT_BEHIND", 1)
    release = threading.Event()

    @server.tool
    def stuck() -> None:
        trio.from_thread.run_sync(scope.cancel)
        release.wait()

    server.tool(lambda: "fine", name="other")
    async with testing.connect(server) as client:
        try:
            for _ in range(2):
                assert (await client.call_tool("other")).text == "fine"
                with trio.CancelScope() as scope:
                    await client.call_tool("stuck")
            with pytest.raises(trio_mcp.RemoteError, match="threads of cancelled calls"):
                await client.call_tool("other")
        finally:
            release.set()
