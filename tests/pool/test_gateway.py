"""`trio-mcp proxy --config`: which server a request goes to, and what follows a server's end."""

import sys

import pytest
import trio

from tests.pool.programs import FIXTURE, config_file
from tests.pool.test_proxy import proxy
from trio_mcp import Change, Context, InvalidParamsError, RPCError, Server, connect, open_pool
from trio_mcp.proxy.gateway import Gateway

RIVAL = """
import sys, trio_mcp
name, *uris = sys.argv[1:]
server = trio_mcp.Server(name)
for uri in uris:
    read = (lambda x: None if x == f"not-{name}" else name) if "{" in uri else (lambda: name)
    server.resource(uri, name=uri)(read)
server.prompt(lambda: name, name="first")

@server.tool
async def grow() -> None:
    server.prompt(lambda: name, name="second")

server.run()
"""


def rival(name, *uris):
    return [sys.executable, "-c", RIVAL, name, *uris]


async def test_a_request_goes_to_the_server_that_fits_best(tmp_path, era):
    config = config_file(
        tmp_path,
        a=rival("a", "doc://{x}", "both://same", "tie://{x}"),
        b=rival("b", "doc://long-{x}", "doc://listed", "both://same", "tie://{x}", "own://a"),
    )
    owners = {"doc://x": "a", "doc://long-x": "b", "doc://listed": "b"}
    owners |= {"both://same": "a\nb", "tie://x": "a\nb", "tie://not-a": "b"}
    with proxy("stdio", "--config", config) as target:
        async with connect(target, era=era) as client:
            assert {uri: (await client.read_resource(uri)).text for uri in owners} == owners
            both = (await client.read_resource("both://same")).contents
            assert [item.meta for item in both] == [{"trio-mcp/server": name} for name in "ab"]
            uris = [resource.uri for resource in await client.list_resources()]
            assert uris == ["both://same", "doc://listed", "both://same", "own://a"]
            assert len(await client.list_resource_templates()) == 4
            for uri in ("own://unlisted", "no://such"):
                with pytest.raises(RPCError, match="not found"):
                    await client.read_resource(uri)
            with pytest.raises(RPCError, match="not found"):
                async with client.listen(uris=["no://such"]):
                    pass
            assert (await client.get_prompt("b_first")).text == "b"
            assert (await client.complete("b_first", "x")).values == []
            with pytest.raises(InvalidParamsError, match="Unknown prompt: 'first'"):
                await client.get_prompt("first")
            with pytest.raises(InvalidParamsError, match="name no prompt or resource"):
                await client.request("completion/complete", {"ref": 1})
            async with client.listen(prompts=True) as changes:
                await client.call_tool("b_grow")
                assert await anext(changes) == Change("prompts")
            assert (await client.get_prompt("b_second")).text == "b"


async def test_a_list_that_comes_late_is_announced(autojump_clock):
    async def delay(ctx, call_next):
        await trio.sleep(20 if ctx.method == "resources/list" else 0)
        return await call_next(ctx)

    servers = {"quick": Server("quick"), "slow": Server("slow", middleware=[delay])}
    for name, server in servers.items():
        server.resource(f"{name}://a", name=name)(lambda: "")
    async with connect(Gateway(open_pool(targets=servers))) as client:
        assert [resource.name for resource in await client.list_resources()] == ["quick"]
        async with client.listen(resources=True) as changes:
            assert await anext(changes) == Change("resources")
        assert [resource.name for resource in await client.list_resources()] == ["quick", "slow"]


async def test_a_server_that_hangs_does_not_keep_its_rivals_resource(autojump_clock):
    async def hang(name: str) -> str:
        await trio.sleep_forever()

    servers = {"stuck": Server("stuck"), "well": Server("well")}
    servers["stuck"].resource("file://{name}")(hang)
    servers["well"].resource("file://{name}", name="file")(lambda name: name)
    async with connect(Gateway(open_pool(targets=servers))) as client:
        assert (await client.read_resource("file://a")).text == "a"


async def test_only_a_server_that_asks_the_user_is_waited_for(autojump_clock, era):
    async def hang(name: str) -> str:
        await trio.sleep_forever()

    async def ask(name: str, ctx: Context) -> str:
        return await ctx.elicit("Which?", str)

    async def echo(name: str) -> str:
        return name

    async def think(params):
        await trio.sleep(60)
        return "chosen"

    servers = {name: Server(name) for name in ("asking", "quick", "stuck")}
    servers["stuck"].resource("file://{name}")(hang)
    servers["asking"].resource("file://{name}")(ask)
    servers["quick"].resource("file://{name}")(echo)
    async with connect(Gateway(open_pool(targets=servers)), era=era, on_elicit=think) as client:
        assert (await client.read_resource("file://a")).text == "chosen\na"


async def test_reads_that_come_together_share_one_look_at_the_lists(autojump_clock):
    async def count(ctx, call_next):
        methods.append(ctx.method)
        await trio.sleep(1)
        return await call_next(ctx)

    methods, server = [], Server("a", middleware=[count])
    server.resource("file://{name}", name="file")(lambda name: name)
    async with connect(Gateway(open_pool(targets={"a": server}))) as client:
        async with trio.open_nursery() as nursery:
            for name in range(20):
                nursery.start_soon(client.read_resource, f"file://{name}")
        # Those that come once the first look has begun share a second.
        assert methods.count("resources/list") <= 2
        assert methods.count("resources/read") == 20


async def test_a_read_does_not_go_by_lists_that_are_older_than_itself(autojump_clock):
    async def delay(ctx, call_next):
        await trio.sleep(2 if ctx.method == "resources/list" else 0)
        return await call_next(ctx)

    servers = {"quick": Server("quick"), "slow": Server("slow", middleware=[delay])}
    servers["quick"].resource("own://a", name="own")(lambda: "")
    servers["slow"].resource("doc://{name}", name="any")(lambda name: "slow")
    async with (
        connect(Gateway(open_pool(targets=servers))) as client,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(client.read_resource, "doc://old")
        await trio.sleep(1)
        servers["quick"].resource("doc://new", name="new")(lambda: "quick")
        assert (await client.read_resource("doc://new")).text == "quick"


async def test_a_server_that_dies_comes_back_with_its_subscriptions(tmp_path, era):
    with proxy("stdio", "--config", config_file(tmp_path, a=FIXTURE)) as target:
        async with connect(target, era=era) as client, client.listen(uris=["note://a"]) as changes:
            result = await client.call_tool("a_die", check=False)
            assert result.is_error and "cheese" not in result.text
            assert await anext(changes) == Change("resource", "note://a")  # for the gap
            await client.call_tool("a_touch")
            assert await anext(changes) == Change("resource", "note://a")
            assert [prompt.name for prompt in await client.list_prompts()] == ["a_review"]
