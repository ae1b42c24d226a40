"""Scopes on every way that leads to a tool, a prompt or a resource."""

from decimal import Decimal
from functools import partial
from uuid import UUID

import pytest

from trio_mcp import AuthError, Change, Context, MCPError, Server, Toolbox, User, testing
from trio_mcp.auth import StaticTokens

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


@pytest.mark.parametrize(
    ("rule", "approve"),
    [
        ("destructive", lambda tool, arguments: False),
        ("needs_approval", lambda tool, arguments: False),
        ("needs_approval", None),
    ],
)
async def test_a_call_for_a_client_needs_approval_like_any_other(connect, rule, approve):
    server, toolbox, runs = Server("front", publish_gated=True), Toolbox(approve=approve), []
    toolbox.add(lambda: runs.append(1), name="wipe", **{rule: True})

    @server.tool(read_only=True)
    async def look(ctx: Context):
        return await toolbox.call("wipe", forward_to=ctx)

    async with connect(server) as client:
        with pytest.raises(MCPError, match="approv"):
            await client.call_tool("look")
    assert runs == []


async def test_a_call_for_a_client_needs_the_capabilities_that_the_tool_requires(server, connect):
    runs = []
    server.tool(lambda: runs.append(1), name="confirm", requires=["elicitation"])
    async with connect(server) as client:
        with pytest.raises(MCPError, match="lacks the capability elicitation"):
            await client.call_tool("call_any", {"name": "confirm"})
    assert runs == []


async def test_progress_goes_to_one_place(server):
    with pytest.raises(TypeError, match="not both"):
        await server.tools.call("salary", on_progress=print, forward_to=Context())


@pytest.mark.parametrize("rule", [{"scopes": "admin"}, {"needs_approval": True}])
def test_rules_for_a_finished_tool_are_not_dropped_in_silence(server, rule):
    with pytest.raises(TypeError, match="keeps its options"):
        Toolbox().add(server.tools["call_any"], **rule)


async def test_scopes_from_an_iterator_hold_for_every_tool_and_after_a_refresh(server):
    toolbox = Toolbox()
    async with testing.connect(server) as client:
        await toolbox.add_from(client, prefix="a", scopes=iter(["pay"]))
        await toolbox.add_from(client, include=["salary"], rules={"salary": {"scopes": iter("p")}})
        await toolbox.refresh(client)
    assert [tool.scopes for tool in toolbox] == [{"pay"}, {"pay"}, {"p"}]


@pytest.mark.parametrize(
    "uri",
    ["pay://%74otal", "pay://staff%2Fann", "pay://books/2020?page=1", "pay://the %62onus"],
)
async def test_another_spelling_of_a_uri_needs_the_same_scopes(server, connect, uri):
    server.resource("pay://the%20bonus", name="bonus", scopes="pay")(lambda: "secret")
    server.resource("pay://books/2020", name="audit", scopes="pay")(lambda: "secret")
    server.resource("pay://books/{year}{?page}", name="book")(lambda year, page="1": "open")
    async with connect(server, user=BOSS) as client:
        await client.read_resource(uri)
    async with connect(server, user=READER) as client:
        with pytest.raises(MCPError, match=r"not found|lacks a scope"):
            await client.read_resource(uri)


@pytest.mark.parametrize(
    "path",
    [
        "./Secret/x",
        "Secret//x",
        "Secret/./x/.",
        "Secret/x/",
        ".%2FSecret%5Cx",
        "./Secret/a%3Fb",
        "./Secret/a%5Cb",
        "sECRET/x",
        "./keys",
        "CAFE\u0301.txt",
    ],
)
async def test_an_open_template_does_not_reach_a_hidden_file_by_another_path(server, path):
    server.resource("file://{+path}", name="any")(lambda path: "open")
    server.resource("file://Secret/{name}", name="secret", scopes="pay")(lambda name: "secret")
    server.resource("file://keys/", name="keys", scopes="pay")(lambda: "secret")
    server.resource("file://caf%C3%A9.txt", name="menu", scopes="pay")(lambda: "secret")
    async with testing.connect(server, user=BOSS) as client:
        await client.read_resource(f"file://{path}")
    async with testing.connect(server, user=READER) as client:
        with pytest.raises(MCPError, match="not found"):
            await client.read_resource(f"file://{path}")
        assert (await client.read_resource("file://./Secrets//x")).text == "open"
        for uri in ("file://Secret/{name}", "file://keys/", "file://caf%C3%A9.txt"):
            server.remove_resource(uri)
        assert (await client.read_resource(f"file://{path}")).text == "open"


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(("wide", "narrow"), [("{x}/{y}", "{x}/pay"), ("{+x}", "{x}")])
async def test_the_narrower_template_is_taken_in_whatever_order(server, wide, narrow, step):
    offers = [(wide, "open", ()), (narrow, "secret", "pay")]
    for pattern, text, scopes in offers[::step]:
        read = partial(lambda x, text, y="": text, text=text)
        server.resource(f"hr://{pattern}", name=text, scopes=scopes)(read)
    uri = "hr://" + narrow.replace("{x}", "1")
    async with testing.connect(server, user=BOSS) as client:
        assert (await client.read_resource(uri)).text == "secret"
    async with testing.connect(server, user=READER) as client:
        with pytest.raises(MCPError, match="not found"):
            await client.read_resource(uri)


@pytest.mark.parametrize(
    ("hint", "hidden", "same", "other"),
    [
        (int, "1", "1.0", "2.0"),
        (int, "1", "%201", "2"),
        (float, "1", "1e0", "1.5"),
        (float, "1.0", "1", "1e99"),
        (float, "0", "-0.0", "0.5"),
        (float, "10000000000000000", "1e16", "1e17"),
        (Decimal, "12345678901234567", "12345678901234567.0", "12345678901234568"),
        (Decimal, "0.00001", "0.000010", "0.0001"),
        (Decimal, "1", "1.00", "1.01"),
        (Decimal, "1.5", "1.50", "1e-999999999"),
        (UUID, str(UUID(int=10)), UUID(int=10).hex, UUID(int=11).hex),
    ],
)
async def test_a_hidden_uri_is_not_reached_by_what_converts_alike(
    server, hint, hidden, same, other
):
    server.resource(f"row://{hidden}/{{key}}", name="hidden", scopes="pay")(lambda key: "secret")

    @server.resource("row://{id}/{key}")
    async def row(id: hint, key: str) -> str:
        return "open"

    async with testing.connect(server, user=READER) as client:
        assert (await client.read_resource(f"row://{other}/all")).text == "open"
        with pytest.raises(MCPError, match="not found"):
            await client.read_resource(f"row://{same}/a%2Fb")


async def test_a_tests_user_has_the_scopes_that_the_verifier_implies(server, connect):
    server.auth = StaticTokens({}, implies={"admin": ["boss"], "boss": ["pay"]})
    async with connect(server, user=User("cy", scopes="admin")) as client:
        assert (await client.call_tool("salary")).text == "secret for cy"


@pytest.mark.parametrize("folder", ["file://{path}/", "file://{+path}/"])
async def test_a_hidden_folder_is_not_reached_as_an_open_file(server, folder):
    server.resource("file://{+path}", name="file")(lambda path: "open")
    server.resource(folder, name="folder", scopes="pay")(lambda path: "secret")
    async with testing.connect(server, user=READER) as client:
        assert (await client.read_resource("file://a")).text == "open"
        for path in ("a/", "./a/", "a//", "a%2F", "a\\"):
            with pytest.raises(MCPError, match="not found"):
                await client.read_resource(f"file://{path}")


async def test_lookalike_templates_keep_their_own_scopes(server):
    server.resource("fs://{+p}/", name="folder")(lambda p: "open")
    server.resource("fs://{+p}", name="file", scopes="pay")(lambda p: "secret")
    server.resource("db://{+p}.key", name="key", scopes="pay")(lambda p: "secret")
    server.resource("db://{+p}/private/", name="private", scopes="pay")(lambda p: "secret")
    server.resource("db://{+p}", name="any")(lambda p: "open")
    server.resource("db://{p}/with/many/words.{q}", name="wordy")(lambda p, q: "open")
    server.resource("db://team/open/{p}", name="exception")(lambda p: "open")
    server.resource("db://team/{p}", name="lower", scopes="pay")(lambda p: "secret")
    async with testing.connect(server, user=READER) as client:
        for uri in ("fs://docs/", "db://team/open/a.key", "db://a" + "\u0301\u0316" * 200_000):
            assert (await client.read_resource(uri)).text == "open"
        hidden = "%74eam/a", "a.key/", "a/private", "a/private/.", "a/with/many/words.key"
        for uri in (f"db://{path}" for path in hidden):
            with pytest.raises(MCPError, match="not found"):
                await client.read_resource(uri)


async def test_a_hidden_resources_updates_reach_no_other_spelling(server, connect):
    server.resource("hr://salary/{name}", name="hr", scopes="pay")(lambda name: "secret")
    async with (
        connect(server, user=READER) as client,
        client.listen(uris=["hr://%73alary/ann", "hr://last"]) as changes,
    ):
        server.resource_updated("hr://salary/ann")
        server.resource_updated("hr://last")
        assert (await anext(changes)).uri == "hr://last"


async def test_a_broad_template_with_scopes_leaves_a_narrow_one_open(server):
    server.resource("doc://{+path}", name="all", scopes="pay")(lambda path: "secret")
    server.resource("doc://public/{name}", name="public")(lambda name: name)
    async with testing.connect(server, user=READER) as client:
        assert (await client.read_resource("doc://public/a%2Fb")).text == "a/b"


@pytest.mark.parametrize("ref", ["x://{nothing}", "pay://{+anything}", "greet"])
async def test_a_hidden_argument_is_not_completed_under_another_name(server, ref):
    server.prompt(lambda: "Hello", name="greet")
    async with testing.connect(server, user=READER) as client:
        with pytest.raises(MCPError, match="Unknown argument"):
            await client.complete(ref, "who")


@pytest.mark.parametrize(("user", "first"), [(READER, "pay://canteen"), (BOSS, "pay://bonus")])
async def test_who_listened_before_a_resource_came_needs_its_scopes(server, connect, user, first):
    uris = ["pay://bonus", "pay://canteen"]
    async with connect(server, user=user) as client, client.listen(uris=uris) as changes:
        server.resource("pay://bonus", name="bonus", scopes="pay")(lambda: "secret")
        for uri in uris:
            server.resource_updated(uri)
        assert await anext(changes) == Change("resource", first)
