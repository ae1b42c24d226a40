"""An HTTP server that stops, or is replaced at its address, under those who keep to it."""

import socket
from functools import partial

import httpx
import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from trio_mcp import Change, Context, Server, Toolbox, connect, open_pool, serve_http
from trio_mcp.auth import StaticTokens


def notes(text, **options):
    server = Server("notes", **options)
    server.resource("note://a", name="a", cache_ttl=300)(lambda: text)
    server.tool(lambda: text, name="read")
    return server


@pytest.fixture
async def replace(nursery):
    """Serves a server in place of the one before, on a socket that never stops listening."""
    stops = []

    async def start(server):
        stops.append(trio.Event())
        url = await nursery.start(partial(serve_http, server, sock=sock.dup(), stop=stops[-1]))
        for stop in stops[:-1]:
            stop.set()
        return url

    with socket.create_server(("127.0.0.1", 0)) as sock:
        yield start


async def test_a_pools_call_may_finish_while_its_server_stops(nursery, era, mock_clock):
    server, stop = Server("shop"), trio.Event()

    @server.tool
    async def pay() -> str:
        stop.set()
        mock_clock.autojump_threshold = 0.02
        await trio.sleep(3)
        return "paid"

    url = await nursery.start(partial(serve_http, server, stop=stop))
    async with open_pool(targets={"shop": url}, era=era) as pool:
        assert (await pool.toolbox.call("shop_pay")).text == "paid"
        async for event in pool.events():
            if event.kind == "disconnected":
                break


async def test_a_server_that_comes_back_during_a_call_is_greeted_afterwards(nursery, mock_clock):
    old, new, stop, answered = Server("old"), notes("new"), trio.Event(), trio.Event()

    @old.tool
    async def roll() -> None:
        stop.set()
        mock_clock.autojump_threshold = 0.02
        await trio.sleep(1)
        await nursery.start(partial(serve_http, new, port=httpx.URL(url).port))
        nursery.start_soon(ask_the_new_one)
        await trio.sleep(1)

    @new.tool
    async def ask(ctx: Context) -> int:
        return await ctx.elicit("How many?", int)

    async def think(params):
        await trio.sleep(10)
        return 7

    async def ask_the_new_one():
        assert (await (await pool.client("a")).call_tool("ask")).text == "7"
        answered.set()

    url = await nursery.start(partial(serve_http, old, stop=stop))
    async with open_pool(targets={"a": url}, on_elicit=think) as pool:
        await pool.toolbox.call("a_roll")
        await answered.wait()
        await trio.sleep(3)
        assert (await pool.client("a")).server_info.name == "notes"


async def test_what_a_pool_reports_after_a_gap_is_not_read_from_the_cache(replace, mock_clock):
    url = await replace(notes("old"))
    async with open_pool(targets={"a": url}) as pool, pool.listen("a", uris="note://a") as changes:
        client = await pool.client("a")
        assert (await client.read_resource("note://a")).text == "old"
        mock_clock.autojump_threshold = 0.02
        await replace(notes("new"))
        assert await anext(changes) == Change("resource", "note://a")
        assert (await client.read_resource("note://a")).text == "new"


@pytest.mark.parametrize("options", [{"auth": StaticTokens({})}, {"stateless": True}])
async def test_following_ends_quietly_however_the_server_is_lost(
    replace, options, mock_clock, caplog
):
    async with connect(await replace(notes("old"))) as client, trio.open_nursery() as host:
        await host.start(Toolbox().follow, client)
        await replace(notes("new", **options))
        await wait_all_tasks_blocked()
        mock_clock.autojump_threshold = 0.02
    assert "No longer following" in caplog.text
