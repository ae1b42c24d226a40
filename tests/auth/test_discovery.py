"""What a client does with the documents that a server points it to. All on stub transports."""

import gzip

import httpx
import pytest
import trio

from tests.auth.stubs import ISSUER, ISSUER_METADATA, RESOURCE_METADATA, SERVER, form, hang
from trio_mcp import auth
from trio_mcp.errors import AuthError, TransportError

FORBIDDEN = [
    "file:///etc/passwd",
    "javascript:alert(1)",
    "http://id.example/plain",
    "http://127.0.0.1:9/x",
    "https://10.0.0.1/x",
    "https://169.254.169.254/x",
    "https://[::ffff:10.0.0.1]/x",
    "https://[::1]/x",
    "https://0.0.0.0/x",
    "https://intranet.example/x",
]


def point_challenge(net, url):
    net.challenge = f'Bearer resource_metadata="{url}"'


def point_redirect(net, url):
    net.pages[RESOURCE_METADATA] = httpx.Response(302, headers={"location": url})


def point_issuer(net, url):
    net.pages[RESOURCE_METADATA]["authorization_servers"] = [url]


def point_endpoint(name):
    return lambda net, url: net.pages[ISSUER_METADATA].update({f"{name}_endpoint": url})


@pytest.mark.parametrize("url", FORBIDDEN)
@pytest.mark.parametrize(
    "point",
    [point_challenge, point_redirect, point_issuer]
    + [point_endpoint(name) for name in ("authorization", "registration", "token")],
)
async def test_a_public_server_cannot_point_at_files_or_private_addresses(net, point, url):
    net.addresses["intranet.example"] = "192.168.1.1"
    point(net, url)
    with pytest.raises(AuthError, match=r"private address|needs HTTPS|not an HTTP|lead nowhere"):
        await net.call(net.oauth())
    assert {(r.url.scheme, r.url.host) for r in net.requests} <= {
        ("https", "mcp.example"),
        ("https", "id.example"),
    }


@pytest.mark.parametrize("trusted", [["id.example"], "id.example"])
async def test_a_private_issuer_serves_a_private_server_or_a_user_who_trusts_it(net, trusted):
    net.addresses["id.example"] = "10.0.0.2"
    assert await net.call(net.oauth(trusted_hosts=trusted)) == 200
    net.valid.clear()
    assert await net.call(auth.StoredAuth(SERVER, http=net.http)) == 200
    net.addresses["mcp.example"] = "10.0.0.1"
    assert await net.call(net.oauth(store=auth.MemoryStore())) == 200


async def test_a_token_request_follows_no_redirect(net):
    net.pages[f"{ISSUER}/token"] = httpx.Response(307, headers={"location": "https://b.example/"})
    with pytest.raises(AuthError, match="HTTP 307"):
        await net.call(net.oauth())
    assert not net.sent_to("https://b.example/")


async def test_metadata_may_redirect_but_not_for_ever(net):
    net.pages["https://mcp.example/moved"] = net.pages[RESOURCE_METADATA]
    point_redirect(net, "/moved")
    assert await net.call(net.oauth(store=auth.MemoryStore())) == 200
    point_redirect(net, RESOURCE_METADATA)
    with pytest.raises(AuthError, match="lead nowhere"):
        await net.call(net.oauth())


@pytest.mark.parametrize(
    "resource", ["https://b.example/mcp", "https://mcp.example/m", "https://mcp.example:8443/mcp"]
)
async def test_metadata_for_another_resource_is_refused(net, resource):
    net.pages[RESOURCE_METADATA]["resource"] = resource
    with pytest.raises(AuthError, match="another resource"):
        await net.call(net.oauth())


@pytest.mark.parametrize("resource", ["https://MCP.example:443/mcp/", "https://mcp.example"])
async def test_the_resource_is_sent_as_the_metadata_spells_it(net, resource):
    net.pages[RESOURCE_METADATA]["resource"] = resource
    assert await net.call(net.oauth()) == 200
    assert net.shown[0]["resource"] == resource
    assert form(net.sent_to(f"{ISSUER}/token")[0])["resource"] == resource


async def test_a_secret_goes_only_to_the_issuer_that_it_is_registered_with(net):
    client = auth.OAuthClient("job", "https://company.example", "hunter2")
    with pytest.raises(AuthError, match=r"registered with 'https://company\.example'"):
        await net.call(auth.ClientCredentials(SERVER, client, http=net.http))
    assert {request.url.host for request in net.requests} == {"mcp.example"}


async def test_an_issuer_without_pkce_is_refused(net):
    del net.pages[ISSUER_METADATA]["code_challenge_methods_supported"]
    with pytest.raises(AuthError, match="PKCE"):
        await net.call(net.oauth())
    assert not net.shown


@pytest.mark.parametrize(
    "header",
    [
        'Bearer scope="a b", resource_metadata="URL"',
        'Basic realm="scope=\\"x\\", y", bearer SCOPE = "b a",resource_metadata=URL',
        'Negotiate YWJj==, Bearer error_description="no, scope=x", scope="a b", Other scope="y"',
    ],
)
async def test_challenges_are_read_as_http_defines_them(net, header):
    net.challenge = header.replace("URL", RESOURCE_METADATA)
    assert await net.call(net.oauth()) == 200
    assert net.shown[0]["scope"] == "a b"


async def endless():
    while True:
        await trio.lowlevel.checkpoint()
        yield b" " * 65536


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>", "no metadata at"),
        (b'{"resource": 7}', r"Expected `str`"),
        (b'{"resource": "\xff"}', "malformed"),
        (b'{"a":' * 50_000, "malformed"),
        (endless, "over 1048576 bytes"),
    ],
    ids=["html", "type", "encoding", "deep", "endless"],
)
async def test_bad_metadata_is_a_clear_error(net, content, message):
    content = content() if callable(content) else content
    net.pages[RESOURCE_METADATA] = httpx.Response(200, content=content)
    with pytest.raises(AuthError, match=message):
        await net.call(net.oauth())


async def test_a_silent_issuer_is_a_retryable_error(net, autojump_clock):
    net.pages[ISSUER_METADATA] = hang
    client = auth.OAuthClient("job", ISSUER, "hunter2")
    with pytest.raises(TransportError, match="no answer in 15 s") as caught:
        await net.call(auth.ClientCredentials(SERVER, client, http=net.http))
    assert not caught.value.may_have_run


async def test_metadata_that_is_packed_twice_is_not_unpacked(net):
    packed = httpx.ByteStream(gzip.compress(gzip.compress(b"{}")))
    headers = {"content-encoding": "gzip, gzip"}
    net.pages[RESOURCE_METADATA] = httpx.Response(200, headers=headers, stream=packed)
    with pytest.raises(AuthError, match="encoding"):
        await net.call(net.oauth())


async def test_a_server_without_oauth_is_said_to_need_a_token(net):
    net.challenge = "Bearer"
    del net.pages[RESOURCE_METADATA]
    with pytest.raises(AuthError, match=r"no OAuth.*--token"):
        await net.oauth().sign_in()
