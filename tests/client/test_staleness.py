"""What a client remembers gives way to what is true now."""

from functools import partial

import httpx
import pytest
import trio

from trio_mcp import Server, TransportError, connect, run_client, serve_http, testing


@pytest.fixture
def note():
    return {"text": "old"}


@pytest.fixture
def server(note):
    server = Server("notes")
    server.resource("note://{name}", name="note", cache_ttl=300)(lambda name: note["text"] + name)
    return server


async def test_a_result_is_not_refused_by_a_schema_that_has_been_replaced(server, era):
    def before() -> int: ...

    def after() -> str:
        return "paid"

    server.tool(before, name="pay")
    async with testing.connect(server, era=era, transport="http") as client:
        await client.list_tools()
        server.tools.remove("pay")
        server.tool(after, name="pay")
        assert (await client.call_tool("pay")).text == "paid"


async def test_a_read_in_a_new_listen_block_is_fresh(server, note):
    async with connect(server) as client:
        await client.read_resource("note://a")
        note["text"] = "new"
        assert (await client.read_resource("note://a")).text == "olda"
        async with client.listen(uris="note://a"):
            assert (await client.read_resource("note://a")).text == "newa"


async def test_a_change_ends_the_reuse_of_each_spelling_of_its_uri(server, note):
    async with connect(server) as client, client.listen(uris="note://a b") as changes:
        await client.read_resource("note://a%20b")
        note["text"] = "new"
        server.resource_updated("note://a b")
        await anext(changes)
        assert (await client.read_resource("note://a%20b")).text == "newa b"


async def test_uris_that_decode_alike_are_not_taken_for_each_other(server):
    server.resource("note://a/b", name="fixed", cache_ttl=300)(lambda: "fixed")
    async with connect(server) as client:
        uris = ["note://a/b", "note://a%2Fb"] * 2
        assert [(await client.read_resource(uri)).text for uri in uris] == ["fixed", "olda/b"] * 2


async def test_a_reset_that_met_an_outage_is_made_up_for_by_the_next_call(server, nursery, era):
    async with trio.open_nursery() as first:
        url = await first.start(serve_http, server)
        client = await nursery.start(partial(run_client, url, era=era))
        first.cancel_scope.cancel()
    with pytest.raises(TransportError):
        await client.reset()
    await nursery.start(partial(serve_http, server, port=httpx.URL(url).port))
    assert (await client.read_resource("note://a")).text == "olda"
    await client.aclose()
