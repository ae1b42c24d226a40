"""`trio-mcp proxy --config`: which server a request goes to, and what follows a server's end."""

import sys

import pytest

from tests.pool.programs import FIXTURE, config_file
from tests.pool.test_proxy import proxy
from trio_mcp import Change, InvalidParamsError, RPCError, connect

RIVAL = """
import sys, trio_mcp
name, *uris = sys.argv[1:]
server = trio_mcp.Server(name)
for uri in uris:
    server.resource(uri, name=uri)((lambda x: name) if "{" in uri else (lambda: name))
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
    owners |= {"both://same": "a", "tie://x": "a"}
    with proxy("stdio", "--config", config) as target:
        async with connect(target, era=era) as client:
            assert {uri: (await client.read_resource(uri)).text for uri in owners} == owners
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


async def test_a_server_that_dies_comes_back_with_its_subscriptions(tmp_path, era):
    with proxy("stdio", "--config", config_file(tmp_path, a=FIXTURE)) as target:
        async with connect(target, era=era) as client, client.listen(uris=["note://a"]) as changes:
            result = await client.call_tool("a_die", check=False)
            assert result.is_error and "cheese" not in result.text
            assert await anext(changes) == Change("resource", "note://a")  # for the gap
            await client.call_tool("a_touch")
            assert await anext(changes) == Change("resource", "note://a")
            assert [prompt.name for prompt in await client.list_prompts()] == ["a_review"]
