"""Credentials, headers, redirects, TLS, proxies, and the user's own httpx client."""

import json
import logging

import httpx
import pytest
import trio

import trio_mcp
from tests.client.helpers import Bench, assert_alive
from tests.http_client.scripted import Scripted, text
from tests.httpd.sockets import tls_contexts
from trio_mcp import HTTP, AuthError, HTTPError, MCPError, ProtocolError, TransportError
from trio_mcp.auth import StaticTokens, StoredAuth

pytestmark = pytest.mark.filterwarnings("error")
SECRET = "s3cr3t-value"


async def call(target, **options):
    async with trio_mcp.connect(target) as client:
        return (await client.call_tool("ok", **options)).text


async def test_a_call_has_the_headers_of_its_client_and_its_own(server):
    target = HTTP(server.url, token="a\n", headers={"X-Team": "red", "X-User": "nobody"})
    await call(target, headers={"x-user": "ada", "Mcp-Protocol-Version": "1"})
    headers = server.seen("tools/call")[0].headers
    assert (headers["x-team"], headers["x-user"]) == ("red", "ada")
    assert headers["mcp-protocol-version"] != "1"
    assert {request.headers["authorization"] for request in server.requests} == {"Bearer a"}


async def test_the_stored_credential_is_the_default_and_gives_way_to_any_other(modern):
    await StoredAuth(modern.url).save_token("stored")
    try:
        await call(modern.url)
        await call(modern.url, headers={"Authorization": "Bearer call"})
        await call(HTTP(modern.url, headers={"Authorization": "Key mine"}))
        await call(modern.url.replace("//", "//a:b@"))
    finally:
        await StoredAuth(modern.url).sign_out()
    sent = [request.headers["authorization"] for request in modern.seen("tools/call")]
    assert sent == ["Bearer stored", "Bearer call", "Key mine", "Basic YTpi"]


@pytest.mark.parametrize("status", [401, 500])
async def test_no_secret_is_shown(modern, caplog, status):
    caplog.set_level(logging.DEBUG)
    modern.on("tools/call")(lambda r: r.reply(status, json.dumps([r.target, r.headers]).encode()))
    url = modern.url.replace("//", f"//me:{SECRET}0@") + f"?key={SECRET}1"
    target, wire = HTTP(url, token=f"{SECRET}2", headers={"X-Key": f"{SECRET}3"}), []
    async with trio_mcp.connect(target, on_wire=lambda *seen: wire.append(seen)) as client:
        with pytest.raises((AuthError, HTTPError), match="Bearer") as caught:
            await client.call_tool("a", headers={"X-Other-Key": f"{SECRET}4"})
    assert [direction for direction, _ in wire] == ["sent", "received", "sent"]
    assert SECRET not in repr([target, wire, caught.value, vars(caught.value), caplog.text])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": f"ftp://a:{SECRET}@a.test"}, "HTTP or HTTPS URL"),
        ({"url": "http://a.test", "token": SECRET}, "needs HTTPS"),
        ({"token": f"Bearer {SECRET}"}, "one word"),
        ({"token": ""}, "one word"),
        ({"token": SECRET, "headers": {"Authorization": "b"}}, "only one"),
        ({"token": SECRET, "auth": httpx.Auth()}, "only one"),
        ({"headers": {"X-Key": f"{SECRET}\r\nX-More: 1"}}, "X-Key"),
        ({"headers": {f"X-Key: {SECRET}": ""}}, "name"),
        ({"headers": {"Content-Length": "1"}}, "cannot be set"),
        ({"proxy": f"ftp://a:{SECRET}@a.test"}, "proxy"),
        ({"verify": "no-such.pem"}, "`verify`.*no-such.pem"),
        ({"client": object(), "verify": False}, "on that client"),
    ],
)
def test_bad_settings_are_refused_without_quoting_secrets(settings, message):
    with pytest.raises(ValueError, match=message) as caught:
        HTTP(**{"url": "https://a.test/mcp"} | settings)
    assert SECRET not in str(caught.value)


async def test_a_bad_header_fails_its_call_before_it_is_sent(server):
    with pytest.raises(ValueError, match="X-User"):
        await call(server.url, headers={"X-User": "a\r\nX-Admin: 1"})
    assert not server.seen("tools/call")


async def test_the_cookie_of_a_load_balancer_is_sent_back(legacy):
    legacy.on("initialize")(lambda r: r.answer(legacy.greeting(), {"Set-Cookie": "node=7"}))
    await call(legacy.url)
    assert legacy.seen("tools/call")[0].headers["cookie"] == "node=7"


@pytest.mark.parametrize("status", [301, 307, 308])
@pytest.mark.parametrize(("location", "redirects"), [("/mcp/", 1), ("/v2", 2)])
async def test_a_redirect_within_the_origin_is_followed(modern, status, location, redirects):
    @modern.on("server/discover", "tools/call")
    async def _(request):
        if request.target == location:
            return await modern.default(request)
        await request.reply(status, b"", {"Location": location})

    assert await call(HTTP(modern.url, token="t")) == "ok"
    assert [request.target for request in modern.requests].count("/mcp") == redirects
    assert modern.requests[-1].headers["authorization"] == "Bearer t"


async def call_stub(handler, match):
    """Call through a stub transport, and give the URLs that were asked for."""
    urls = set()

    def handle(request):
        urls.add(str(request.url))
        return handler(request)

    stub = httpx.MockTransport(handle)
    async with httpx.AsyncClient(transport=stub, follow_redirects=True) as client:
        with pytest.raises(MCPError, match=match) as caught:
            await call(HTTP("https://a.test/mcp", token=SECRET, client=client))
    assert isinstance(caught.value, HTTPError | ProtocolError)
    return urls


ELSEWHERE = ["https://b.test/mcp", "//b.test", "http://a.test/mcp", "https://a.test:8443/mcp"]


@pytest.mark.parametrize("location", ELSEWHERE)
async def test_a_redirect_to_another_origin_is_refused(location):
    moved = {"Location": location}
    urls = await call_stub(lambda _: httpx.Response(307, headers=moved), "another origin")
    assert urls == {"https://a.test/mcp"}


@pytest.mark.parametrize("location", ELSEWHERE)
async def test_an_old_endpoint_in_another_origin_is_refused(location):
    def handler(request):
        greeting = f"event: endpoint\ndata: {location}\n\n"
        status = 200 if request.method == "GET" else 405
        return httpx.Response(status, headers={"content-type": "text/event-stream"}, text=greeting)

    assert await call_stub(handler, "another origin") == {"https://a.test/mcp"}


async def test_redirects_come_to_an_end():
    def handler(request):
        return httpx.Response(307, headers={"Location": f"{request.url.path}x"})

    assert len(await call_stub(handler, "too many redirects")) == 6


async def test_a_client_that_cannot_cancel_is_warned_of_once(caplog):
    def handler(request):
        result = {"supportedVersions": ["2026-07-28"], "capabilities": {}}
        body = {"jsonrpc": "2.0", "id": json.loads(request.content)["id"], "result": result}
        return httpx.Response(200, json=body, extensions={"http_version": b"HTTP/2"})

    async with (
        httpx.AsyncClient(transport=httpx.MockTransport(handler)) as http,
        trio_mcp.connect(HTTP("https://a.test/mcp", client=http)) as client,
    ):
        await client.ping()
    assert caplog.text.count("HTTP/2") == 1


async def test_a_certificate_must_be_trusted(nursery, tmp_path):
    ours, theirs = tls_contexts(tmp_path)
    server = await nursery.start(Scripted("modern").serve, ours)
    with pytest.raises(TransportError, match="CERTIFICATE_VERIFY_FAILED") as caught:
        await call(server.url)
    assert not caught.value.may_have_run
    for verify in (theirs, tmp_path / "loopback.pem", False):
        assert await call(HTTP(server.url, verify=verify)) == "ok"


@pytest.fixture
def environment(monkeypatch):
    for name in ("http_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return monkeypatch


class OnlyLoopback(trio.abc.HostnameResolver):
    """Every name is 127.0.0.1, so that no test can ask a name server."""

    async def getaddrinfo(self, host, port, *_):
        return await trio.socket.getaddrinfo("127.0.0.1", port, type=trio.socket.SOCK_STREAM)

    async def getnameinfo(self, address, flags):
        raise NotImplementedError


async def test_a_proxy_in_the_environment_is_used_except_for_loopback(modern, nursery, environment):
    trio.socket.set_custom_hostname_resolver(OnlyLoopback())
    proxy = await nursery.start(Scripted("modern").serve)
    environment.setenv("HTTP_PROXY", proxy.origin.replace("//", "//a:b@"))
    environment.setenv("NO_PROXY", "inside.test")
    for host in ("127.0.0.1", "localhost", "mcp.inside.test", "outside.test"):
        url = modern.url.replace("127.0.0.1", host)
        assert await call(url) == "ok"
    (proxied,) = proxy.seen("tools/call")
    assert (proxied.target, proxied.headers["proxy-authorization"]) == (url, "Basic YTpi")
    assert len(modern.seen("tools/call")) == 3


async def test_a_given_proxy_is_always_used(modern, nursery):
    proxy = await nursery.start(Scripted("modern").serve)
    assert await call(HTTP(modern.url, proxy=proxy.origin)) == "ok"
    assert (proxy.requests[-1].target, modern.requests) == (modern.url, [])


async def test_the_users_client_keeps_its_settings_apart_from_the_read_timeout(server, clock):
    @server.on("tools/call")
    async def _(request):
        await trio.sleep(60)
        await request.answer(text("late"))

    settings = {"auth": ("a", "b"), "headers": {"X-Team": "red"}, "trust_env": False}
    async with httpx.AsyncClient(**settings) as client:
        assert await call(HTTP(server.url, client=client)) == "late"
        assert not client.is_closed
    headers = server.seen("tools/call")[0].headers
    assert (headers["authorization"], headers["x-team"]) == ("Basic YTpi", "red")
    assert headers["accept"] == "application/json, text/event-stream"


@pytest.mark.parametrize("has_own_client", [False, True])
@pytest.mark.parametrize("headers", [{"Authorization": "Bearer ada"}, {"X-User": "ada"}])
async def test_a_cookie_for_one_callers_headers_is_not_kept(server, headers, has_own_client):
    server.on("tools/call")(lambda r: r.answer(text("ok"), {"Set-Cookie": r.params["name"]}))
    async with (
        httpx.AsyncClient(trust_env=False) as http,
        trio_mcp.connect(HTTP(server.url, client=http if has_own_client else None)) as client,
    ):
        await client.call_tool("machine=7")
        await client.call_tool("user=ada", headers=headers)
        await client.call_tool("last=1")
    assert server.seen("tools/call")[-1].headers["cookie"] == "machine=7"


@pytest.mark.parametrize("by_flow", [False, True])
async def test_one_users_cookie_does_not_go_with_anothers_call(modern, by_flow):
    user = "ann"

    class PerUser(httpx.Auth):
        def auth_flow(self, request):
            request.headers["authorization"] = f"Bearer {user}"
            yield request

    modern.on("tools/call")(lambda r: r.answer(text("ok"), {"Set-Cookie": f"user={user}"}))
    target = HTTP(modern.url, auth=PerUser()) if by_flow else HTTP(modern.url, token="ann")
    async with trio_mcp.connect(target) as client:
        for user in ("ann", "bob", "ann"):
            is_own = by_flow or user == "ann"
            await client.call_tool("a", headers=None if is_own else {"Authorization": "Bearer bob"})
        user = "cy"
        await client.call_tool("a", headers={"Cookie": "own=1"})
    cookies = [request.headers.get("cookie") for request in modern.seen("tools/call")]
    assert cookies == [None, None, "user=ann", "own=1"]


@pytest.mark.parametrize("place", ["header", "query"])
async def test_a_flow_may_name_its_user_in_any_way(server, place):
    user = "ann"

    class PerUser(httpx.Auth):
        def auth_flow(self, request):
            if place == "header":
                request.headers["x-api-key"] = user
            else:
                request.url = request.url.copy_set_param("key", user)
            yield request

    server.on("initialize")(lambda request: request.answer(server.greeting()))  # no session
    server.on("tools/call")(lambda r: r.answer(text("ok"), {"Set-Cookie": f"user={user}"}))
    async with trio_mcp.connect(HTTP(server.url, auth=PerUser())) as client:
        for user in ("ann", "bob", "ann"):
            await client.call_tool(user)
    cookies = [request.headers.get("cookie") for request in server.seen("tools/call")]
    assert cookies == [None, None, "user=ann"]


async def test_another_users_call_does_not_cost_a_legacy_client_its_session(nursery):
    server = Bench(auth=StaticTokens({"ann-token": "ann", "bob-token": "bob"}))
    url = await nursery.start(trio_mcp.serve_http, server)
    async with trio_mcp.connect(HTTP(url, token="ann-token"), era="legacy") as client:
        with pytest.raises(AuthError, match="one user"):
            await client.call_tool("echo", headers={"Authorization": "Bearer bob-token"})
        await assert_alive(client)
        assert client.statistics().handshakes == 1
