"""Which era and transport a URL speaks, down to HTTP+SSE."""

import socket
import sys

import httpx
import pytest
import trio

import trio_mcp
from tests import peers
from tests.http_client.scripted import LEGACY, MODERN, TOOLS_CHANGED, event, text
from trio_mcp import HTTP, AuthError, HTTPError, ProtocolError, TransportError

pytestmark = pytest.mark.filterwarnings("error")
NOT_MODERN = {
    "an unknown method": lambda r: r.reply(200, r.error(-32601)),
    "an error in a 400": lambda r: r.reply(400, r.error(-32000)),
    "a null id": lambda r: r.reply(400, r.error(-32600) | {"id": None}),
    "an id of its own": lambda r: r.reply(400, r.error(-32600) | {"id": "server-error"}),
    "an empty 400": lambda r: r.reply(400),
    "a page": lambda r: r.reply(404, b"<h1>Not found</h1>"),
    "422": lambda r: r.reply(422, {"detail": "?"}),
    "an empty result": lambda r: r.answer({}),
    "old versions": lambda r: r.answer({"supportedVersions": [LEGACY], "capabilities": {}}),
    "silence": lambda r: r.hang(),
    "silence after a 202": lambda r: r.reply(202),
}


@pytest.mark.parametrize("reaction", NOT_MODERN.values(), ids=NOT_MODERN)
async def test_anything_but_a_modern_answer_leads_to_initialize(legacy, clock, reaction):
    legacy.on("server/discover")(reaction)
    async with legacy.connect() as client:
        assert (client.protocol_version, client.session_id) == (LEGACY, "s1")
    assert legacy.kinds == ["server/discover", "initialize", "notifications/initialized", "DELETE"]


@pytest.mark.parametrize("status", [401, 403, 429, 500, 503])
async def test_some_errors_say_nothing_about_the_era(modern, status):
    modern.on("server/discover")(lambda request: request.reply(status, b"Why"))
    with pytest.raises(AuthError if status == 401 else HTTPError, match=f"{status}.*Why"):
        async with modern.connect():
            pass
    assert modern.kinds == ["server/discover"]


async def test_a_refused_connection_is_that_error():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/mcp"
        with pytest.raises(TransportError, match=f"Cannot connect to {url}.*refused") as caught:
            async with trio_mcp.connect(url):
                pass
    assert not caught.value.may_have_run


async def test_a_slow_modern_server_is_modern(modern, clock):
    @modern.on("server/discover")
    async def _(request):
        await trio.sleep(3)
        await modern.default(request)

    modern.on("initialize")(lambda r: r.reply(400, r.error(-32022, data={"supported": [MODERN]})))
    async with modern.connect(probe_timeout=2) as client:
        assert (client.protocol_version, client.session_id) == (MODERN, None)
    assert not modern.seen("GET")


@pytest.mark.parametrize("supported", [MODERN, "2099-01-01"])
async def test_an_unsupported_version_is_tried_again_only_if_one_is_shared(modern, supported):
    @modern.on("server/discover")
    async def _(request):
        del modern.handlers["server/discover"]
        await request.reply(400, request.error(-32022, data={"supported": [supported]}))

    if supported == MODERN:
        async with modern.connect() as client:
            assert client.protocol_version == MODERN
    else:
        with pytest.raises(ProtocolError, match=f"2099-01-01.*{MODERN}"):
            async with modern.connect():
                pass
    assert modern.kinds == ["server/discover"] * (2 if supported == MODERN else 1)


async def test_the_time_of_a_sign_in_is_not_silence(modern, clock):
    class Slow(httpx.Auth):
        async def async_auth_flow(self, request):
            yield request
            await trio.sleep(600)
            request.headers["authorization"] = "Bearer new"
            yield request

    @modern.on("server/discover", "tools/call")
    async def _(request):
        await (
            modern.default(request) if "authorization" in request.headers else request.reply(401)
        )

    async with trio_mcp.connect(HTTP(modern.url, auth=Slow()), idle_timeout=5) as client:
        assert (await client.call_tool("a")).text == "a"
    assert modern.kinds == ["server/discover"] * 2 + ["tools/call"] * 2


async def greet(request, endpoint="/messages?session=1"):
    await request.begin(f"event: endpoint\ndata: {endpoint}\n\n".encode())
    await request.hang()


@pytest.fixture
def old(legacy):
    """Speaks HTTP+SSE. It answers the call of any tool but "hang"."""
    legacy.refuse = lambda request: request.reply(405)
    legacy.on("GET")(greet)

    @legacy.on("server/discover", "initialize", "tools/call")
    async def _(request):
        if request.target == "/mcp":
            return await legacy.refuse(request)
        name = request.params.get("name")
        if name == "hang":
            return await request.hang()
        if name == "refused":
            return await request.reply(503, b"Busy")
        await request.reply(202, b"Accepted")
        result = text(name) if name else legacy.greeting("2024-11-05")
        await legacy.seen("GET")[-1].send(event(request.result(result), event="message"))

    return legacy


@pytest.mark.parametrize(
    "refuse",
    [
        lambda r: r.reply(404),
        lambda r: r.reply(405),
        lambda r: r.reply(400, r.error(-32600, "No sessionId") | {"id": None}),
        greet,
    ],
)
async def test_an_http_and_sse_server_is_found(old, refuse):
    old.refuse = refuse
    async with old.connect() as client, client.listen(tools=True) as changes:
        assert client.protocol_version == "2024-11-05"
        with pytest.raises(HTTPError, match=r"503.*Busy"):
            await client.call_tool("refused")
        assert (await client.call_tool("a", headers={"X-User": "ada"})).text == "a"
        await old.seen("GET")[0].send(event(TOOLS_CHANGED))
        assert (await anext(changes)).kind == "tools"
    call = old.requests[-1]
    assert (call.target, call.headers["x-user"]) == ("/messages?session=1", "ada")
    assert call.headers["authorization"] == "Bearer t"
    await old.until(lambda: old.open_sockets == 0)


async def test_cancelling_around_connect_reaches_an_old_server(old):
    async with trio.open_nursery() as nursery:
        client = await nursery.start(trio_mcp.run_client, old.url)
        nursery.start_soon(client.call_tool, "hang")
        call = await old.wait_for("tools/call")
        nursery.cancel_scope.cancel()
    assert [r.params for r in old.seen("notifications/cancelled")] == [{"requestId": call.id}]


async def test_calls_past_the_cap_wait_on_an_old_server_too(old, monkeypatch):
    monkeypatch.setattr("trio_mcp.client.http.turns.MAX_CALLS", 2)
    question = {"jsonrpc": "2.0", "id": "q", "method": "roots/list"}

    async def roots():
        await client.call_tool("from a callback")
        nursery.cancel_scope.cancel()
        return []

    async with old.connect(roots=roots) as client, trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(client.call_tool, "hang")
        await old.wait_for("tools/call", 2)
        await old.seen("GET")[0].send(event(question))
    assert [r.params["name"] for r in old.seen("tools/call")] == ["hang", "hang", "from a callback"]


async def test_calls_fail_when_the_old_stream_ends(old, nursery):
    async def end_stream():
        await old.wait_for("tools/call")
        await old.seen("GET")[0].end()

    async with old.connect() as client:
        nursery.start_soon(end_stream)
        with pytest.raises(TransportError, match="stream ended"):
            await client.call_tool("hang")
        await client.reset()
        assert (await client.call_tool("a")).text == "a"


@pytest.mark.parametrize(
    "get", [lambda r: r.reply(404), lambda r: r.hang(), lambda r: r.begin(event(TOOLS_CHANGED))]
)
async def test_a_url_that_speaks_nothing_gives_the_error_of_the_post(old, clock, get):
    old.refuse = lambda request: request.reply(404, b"No such page")
    old.on("GET")(get)
    with pytest.raises(HTTPError, match=r"404.*No such page"):
        async with old.connect():
            pass


@pytest.mark.filterwarnings("default")
async def test_the_official_http_and_sse_server():
    program = (
        "import sys; from mcp.server.mcpserver import MCPServer; server = MCPServer('old');"
        "server.add_tool(lambda: 'hello', name='greet');"
        "server.run('sse', host='127.0.0.1', port=int(sys.argv[-1]))"
    )
    peers.need_module("mcp")
    with peers.serving([sys.executable, "-c", program]) as (url, _):
        async with trio_mcp.connect(url.replace("/mcp", "/sse")) as client:
            assert (await client.call_tool("greet")).text == "hello"


async def test_a_slow_server_gets_no_stray_initialize(modern, clock):
    @modern.on("server/discover")
    async def _(request):
        await trio.sleep(25)
        await modern.default(request)

    async with modern.connect():
        assert modern.kinds == ["server/discover"]


async def test_an_old_server_that_sits_on_a_notification_still_gets_later_calls(old, clock):
    old.on("x/wave")(lambda request: request.hang())
    async with old.connect() as client:
        await client.notify("x/wave")
        assert (await client.call_tool("a")).text == "a"
