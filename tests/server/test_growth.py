"""Servers with many entries, connections or runs."""

import cProfile
import gc
import pstats

import pytest
import trio

from tests.server.wire import raw
from trio_mcp import Change, InvalidParamsError, Limits, RateLimit, Server, User, testing


async def nothing() -> None:
    pass


async def names_by_page(wire):
    pages, more = [], {}
    while True:
        result = await wire.request("tools/list", **more)
        pages.append([tool["name"] for tool in result["tools"]])
        if "nextCursor" not in result:
            return pages
        more = {"cursor": result["nextCursor"]}


async def test_a_page_looks_only_at_its_own_tools():
    looks = []

    class Counting(Server):
        def shows(self, tool, scopes):
            looks.append(tool)
            return super().shows(tool, scopes)

    server = Counting("many", page_size=10)
    for n in range(300):
        server.tool(nothing, name=f"t{n}", scopes=["use"])
    async with raw(server, User("ann", scopes="use")) as wire:
        pages = await names_by_page(wire)
    assert pages == [[f"t{n}" for n in range(start, start + 10)] for start in range(0, 300, 10)]
    assert len(looks) < 2 * 300


async def test_pages_follow_changes_and_a_cursor_reveals_no_hidden_tool():
    server = Server("pages", page_size=2)
    for name in "abcd":
        server.tool(nothing, name=name, scopes=["admin"] if name in "bd" else [])
    async with raw(server, "ann") as wire:
        assert await names_by_page(wire) == [["a", "c"]]
        server.tool(nothing, name="e")
        assert await names_by_page(wire) == [["a", "c"], ["e"]]
        hidden, absent = [await wire.request("tools/list", cursor=n.hex()) for n in (b"b", b"z")]
        assert hidden == absent
        assert hidden["code"] == -32602


async def test_connections_with_runtimes_of_their_own_hear_of_a_change_once(autojump_clock):
    server, heard = Server("apart"), []
    server.resource("a://b")(nothing)

    async def listen(task_status):
        async with testing.connect(server) as client, client.listen(uris=["a://b"]) as changes:
            task_status.started()
            async for change in changes:
                heard.append(change)

    async with trio.open_nursery() as nursery:
        for _ in range(5):
            await nursery.start(listen)
        assert len(list(server.runtimes)) == 5
        server.resource_updated("a://b")
        await trio.sleep(1)
        nursery.cancel_scope.cancel()
    assert heard == [Change("resource", "a://b")] * 5


async def test_a_subscription_can_be_repeated_at_the_limit():
    server = Server("full", limits=Limits(max_subscriptions=1))
    server.resource("a://b")(nothing)
    async with testing.connect(server, era="legacy") as client:
        for _ in range(2):
            await client.request("resources/subscribe", {"uri": "a://b"})
        with pytest.raises(InvalidParamsError, match="limit 1"):
            await client.request("resources/subscribe", {"uri": "a://c"})


def test_a_rate_limit_does_not_lock_out_a_run_whose_clock_is_behind():
    server = Server("limited", middleware=[RateLimit(1, burst=5)])
    server.tool(nothing)

    async def call(clock, seconds):
        clock.jump(seconds)
        async with testing.connect(server) as client:
            assert not (await client.call_tool("nothing")).is_error

    for seconds in (10_000, 0):
        clock = trio.testing.MockClock()
        trio.run(call, clock, seconds, clock=clock)


async def test_removing_a_template_costs_the_same_among_many():
    async def function_calls(templates):
        server = Server("many")
        for n in range(templates):
            server.resource(f"a://{{x}}/{n}", name=f"r{n}")(lambda x: x)
        async with testing.connect(server) as client:
            await client.read_resource("a://b/1")
            gc.collect()  # Else the finalizers of earlier tests could be counted.
            with cProfile.Profile() as profile:
                server.remove_resource("a://{x}/0")
                with pytest.raises(InvalidParamsError, match="not found"):
                    await client.read_resource("a://b/0")
            assert (await client.read_resource("a://b/1")).text == "b"
        return pstats.Stats(profile).total_calls

    assert await function_calls(1000) < 2 * await function_calls(10)
