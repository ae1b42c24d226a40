"""Scopes on every way that leads to a tool, a prompt or a resource."""

import pytest

from trio_mcp import AuthError, Context, MCPError, Server, User, testing

READER, BOSS = User("ann"), User("bo", scopes={"pay"})


@pytest.fixture
def server():
    server = Server("payroll", cache_ttl=60, cache_scope="public")
    server.resource("pay://total", name="total", scopes=["pay"])(lambda: "secret")
    server.resource("pay://staff/{who}", name="one", scopes="pay")(lambda who: "secret")
    server.resource("pay://{+anything}", name="other")(lambda anything: "open")
    server.prompt(lambda who: "secret", name="raise", scopes=["pay"])
    server.completion(lambda params: ["secret"])

    @server.tool(scopes=["pay"])
    async def salary(ctx: Context) -> str:
        return f"secret for {ctx.user.id}"

    @server.tool
    async def call_any(name: str, ctx: Context):
        return await server.tools.call(name, forward_to=ctx)

    return server


async def listen(client, uri):
    async with client.listen(uris=[uri]):
        return "secret"


WAYS = {
    "read": lambda client: client.read_resource("pay://total"),
    "read a template": lambda client: client.read_resource("pay://staff/ann"),
    "prompt": lambda client: client.get_prompt("raise", {"who": "ann"}),
    "complete a prompt": lambda client: client.complete("raise", "who"),
    "complete a template": lambda client: client.complete("pay://staff/{who}", "who"),
    "listen": lambda client: listen(client, "pay://staff/ann"),
    "call through a tool": lambda client: client.call_tool("call_any", {"name": "salary"}),
}


@pytest.mark.parametrize("way", WAYS)
async def test_only_a_user_with_the_scopes_gets_through(server, connect, way):
    async with connect(server, user=BOSS) as client:
        assert "secret" in repr(await WAYS[way](client))
    async with connect(server, user=READER) as client:
        with pytest.raises(MCPError, match=r"Unknown (tool|prompt)|not found|lacks a scope"):
            await WAYS[way](client)
        assert (await client.read_resource("pay://canteen")).text == "open"


@pytest.mark.parametrize("way", ["read", "read a template", "prompt"])
async def test_over_http_the_refusal_says_which_scope_to_ask_for(server, era, way):
    async with testing.connect(server, era=era, transport="http", user=READER) as client:
        with pytest.raises(AuthError) as caught:
            await WAYS[way](client)
    assert 'scope="pay"' in caught.value.www_authenticate


async def test_lists_hold_only_what_the_user_may_use_and_are_private(server):
    seen = {}
    for user in (READER, BOSS):
        async with testing.connect(server, user=user) as client:
            kinds = ("resources", "resource_templates", "prompts")
            pages = {kind: await client.list_page(kind) for kind in kinds}
        seen[user] = [entry.name for kind in kinds for entry in getattr(pages[kind], kind)]
        assert {page.cache_scope for page in pages.values()} == {"private"}
    assert seen == {READER: ["other"], BOSS: ["total", "one", "other", "raise"]}


async def test_a_call_that_names_no_client_cannot_reach_a_tool_with_scopes(server):
    with pytest.raises(AuthError, match="forward_to=ctx"):
        await server.tools.call("salary")


async def test_a_call_for_a_client_cannot_reach_a_withheld_tool(server, connect):
    runs = []
    server.tool(lambda: runs.append(1), name="wipe", needs_approval=True)
    async with connect(server) as client:
        with pytest.raises(MCPError, match="Unknown tool"):
            await client.call_tool("call_any", {"name": "wipe"})
    assert runs == []


def test_a_resource_with_scopes_cannot_be_public(server):
    with pytest.raises(ValueError, match="cache_scope"):
        server.resource("pay://all", name="all", scopes="pay", cache_scope="public")(lambda: "")
