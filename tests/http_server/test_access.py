import socket
import time

import httpx
import pytest
import trio

import trio_mcp
from tests.http_server.site import LISTEN, call, text_of
from trio_mcp import AuthError, User
from trio_mcp.auth import Verifier

ISSUER = "https://issuer.test"


class Names(Verifier):
    """A token is a user's name and scopes, joined by dots."""

    async def verify(self, token):
        name, *scopes = token.split(".")
        if name == "forged":
            raise AuthError("No.")
        return User(name, scopes=scopes, expires_at=time.time() + 60)


@pytest.fixture
def guarded(tools):
    return tools.server(auth=Names(ISSUER))


@pytest.mark.parametrize(
    ("settings", "headers", "refused_by"),
    [
        ({}, {"host": "LOCALHOST:1", "origin": "http://localhost:2"}, None),
        ({}, {"host": "[::1]"}, None),
        ({}, {"host": "evil.test", "origin": "http://evil.test"}, "allowed_hosts"),
        ({}, {"host": "localhost.evil.test"}, "allowed_hosts"),
        ({}, {"host": "localhost:1@evil.test"}, "allowed_hosts"),
        ({}, {"origin": "http://localhost.evil.test"}, "allowed_origins"),
        ({}, {"origin": "null"}, "allowed_origins"),
        ({}, {"origin": ""}, "allowed_origins"),
        ({"allowed_hosts": ["a.test"]}, {"host": "A.test:8", "origin": "http://a.test:8"}, None),
        ({"allowed_hosts": "a.test:8"}, {"host": "a.test:80"}, "allowed_hosts"),
        ({"allowed_hosts": ["*.a.test"]}, {"host": "b.a.test:8"}, None),
        ({"allowed_hosts": ["*.a.test"]}, {"host": "ba.test"}, "allowed_hosts"),
        (
            {"allowed_hosts": ["*"]},
            {"host": "b.test", "origin": "http://b.test"},
            "allowed_origins",
        ),
        ({"public_url": "https://a.test/x"}, {"host": "a.test"}, None),
        ({"public_url": "https://a.test/x"}, {"origin": "https://a.test"}, None),
        ({"allowed_origins": ["https://a.test/"]}, {"origin": "https://a.test"}, None),
        ({"allowed_origins": ["https://a.test"]}, {"origin": "http://a.test"}, "allowed_origins"),
    ],
)
async def test_a_foreign_name_is_refused_with_the_setting_for_it(
    start, settings, headers, refused_by
):
    response = await (await start(**settings)).using(**headers).post()
    assert response.status_code == (403 if refused_by else 200)
    assert (refused_by or "tools") in response.text


async def test_only_allowed_origins_get_cors(start, runner, guarded):
    site = await start(guarded, runner, allowed_origins=["https://a.test"])
    page = site.using(origin="https://a.test", access_control_request_headers="mcp-param-x")
    preflight = await page.send("OPTIONS")
    assert preflight.status_code == 204
    assert preflight.headers["access-control-allow-headers"] == "mcp-param-x"
    for response in (await page.post(), await page.using(authorization="Bearer ann").post()):
        assert response.headers["access-control-allow-origin"] == "https://a.test"
        assert "mcp-session-id" in response.headers["access-control-expose-headers"]
    local = await site.using(origin="http://localhost:1").send("OPTIONS")
    assert "access-control-allow-origin" not in local.headers


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"allowed_hosts": ["https://a.test"]}, "allowed_hosts"),
        ({"allowed_origins": ["a.test"]}, "allowed_origins"),
        ({"public_url": "a.test"}, "public_url"),
        ({"path": "mcp"}, "slash"),
        ({"ping_interval": 0}, "ping_interval"),
    ],
)
def test_a_setting_that_could_never_work_is_refused(settings, error):
    with pytest.raises(ValueError, match=error):
        trio_mcp.asgi_app(trio_mcp.Server("a"), **settings)


async def test_listening_beyond_loopback_needs_auth_or_a_decision(tools):
    with pytest.raises(ValueError, match="allow_anonymous"):
        await trio_mcp.serve_http(tools.server(), host="0.0.0.0")
    # Never bound, so its address is the wildcard.
    with socket.socket() as sock, pytest.raises(ValueError, match="allow_anonymous"):
        await trio_mcp.serve_http(tools.server(), sock=sock)


@pytest.mark.parametrize("is_allowed", [False, True])
async def test_so_does_an_app_that_another_server_exposes(tools, is_allowed):
    server = tools.server()
    stub = httpx.ASGITransport(trio_mcp.asgi_app(server, allow_anonymous=is_allowed))
    async with server.running(), httpx.AsyncClient(transport=stub) as http:
        response = await http.get("http://192.0.2.1/mcp")
    assert response.status_code == (405 if is_allowed else 403)
    assert ("allow_anonymous" in response.text) != is_allowed


async def test_a_challenge_leads_to_the_metadata(start, runner, guarded):
    site = await start(guarded, runner)
    for response in (await site.post(), await site.send("GET"), await site.send("DELETE")):
        assert response.status_code == 401
    url = response.headers["www-authenticate"].split('resource_metadata="')[1].split('"')[0]
    metadata = await site.http.get(url, headers={"origin": "https://any.test"})
    assert metadata.headers["access-control-allow-origin"] == "*"
    assert metadata.json()["resource"] == site.url
    assert metadata.json()["authorization_servers"] == [ISSUER]
    forged = await site.using(authorization="Bearer forged").post()
    assert 'error="invalid_token"' in forged.headers["www-authenticate"]


async def test_behind_a_proxy_the_metadata_names_the_public_url(start, guarded):
    site = await start(guarded, public_url="https://a.test/v1/mcp")
    path = "/.well-known/oauth-protected-resource/v1/mcp"
    assert f'"https://a.test{path}"' in (await site.post()).headers["www-authenticate"]
    metadata = await site.http.get(httpx.URL(site.url).join(path))
    assert metadata.json()["resource"] == "https://a.test/v1/mcp"


async def test_a_missing_scope_is_asked_for_in_both_eras_and_in_a_batch(start, guarded):
    modern = (await start(guarded)).using(authorization="Bearer ann")
    legacy = await modern.session("2025-03-26")
    batch = b"[%b]" % legacy.build(*call("admin")).content
    refusals = [await site.post(*call("admin")) for site in (modern, legacy)]
    for response in (*refusals, await legacy.send("POST", batch)):
        assert response.status_code == 403
        assert 'scope="admin"' in response.headers["www-authenticate"]
    allowed = await legacy.using(authorization="Bearer ann.admin").post(*call("admin", text="a"))
    assert text_of(allowed.json()) == "a"


async def test_a_session_is_its_users_alone(start, guarded):
    session = await (await start(guarded)).using(authorization="Bearer ann").session()
    thief = session.using(authorization="Bearer bob")
    for response in (await thief.post(), await thief.send("GET"), await thief.send("DELETE")):
        assert response.status_code == 404
    seen = text_of((await session.using(x_tenant="t").post(*call("whoami"))).json())
    assert seen.startswith("ann ")
    assert "'x-tenant': 't'" in seen
    assert "Bearer" not in seen


async def test_an_endless_stream_ends_with_its_token(start, guarded, mock_clock):
    site = (await start(guarded)).using(authorization="Bearer ann")
    streams = [
        await site.stream("subscriptions/listen", LISTEN),
        await (await site.session()).get(),
    ]
    await streams[0].next()
    mock_clock.jump(61)
    with trio.fail_after(1):
        assert [await stream.rest() for stream in streams] == [[], []]


async def test_health_needs_no_token_and_no_known_host(start, runner, guarded):
    site = await start(guarded, runner)
    health = await site.http.get(httpx.URL(site.url).join("health"), headers={"host": "probe"})
    assert health.json() == {"status": "ok", "store": True}
    assert (await site.http.get(httpx.URL(site.url).join("other"))).status_code == 404
