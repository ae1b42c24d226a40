"""Issuers that lack something, refuse or do things their own way. All on stub transports."""

import socket

import httpx
import pytest
from joserfc import jws

from tests.auth.stubs import ISSUER, ISSUER_METADATA, RESOURCE_METADATA, SERVER, form
from trio_mcp import auth
from trio_mcp.errors import AuthError

TOKEN, REGISTER = f"{ISSUER}/token", f"{ISSUER}/register"
ROOT = "https://mcp.example"
CLIENT = auth.OAuthClient("job", ISSUER, "hunter2")


@pytest.mark.parametrize(
    ("page", "change", "message"),
    [
        (RESOURCE_METADATA, {"authorization_servers": []}, "names no authorization server"),
        (ISSUER_METADATA, {"issuer": ISSUER + "/"}, "for another issuer"),
        (ISSUER_METADATA, {"authorization_endpoint": None}, "no authorization_endpoint"),
        (ISSUER_METADATA, {"token_endpoint": None}, "no token_endpoint"),
        (ISSUER_METADATA, {"registration_endpoint": None}, "does not register clients"),
        (ISSUER_METADATA, {"registration_endpoint": f"{ISSUER}/gone"}, "refused with HTTP 404"),
        (ISSUER_METADATA, {"authorization_response_iss_parameter_supported": True}, "not name"),
        (REGISTER, {"error": "invalid_redirect_uri"}, "invalid_redirect_uri"),
        (REGISTER, {"token_endpoint_auth_method": "tls_client_auth"}, "is not supported"),
    ],
)
async def test_what_an_issuer_lacks_is_named(net, page, change, message):
    net.pages[page].update(change)
    with pytest.raises(AuthError, match=message):
        await net.call(net.oauth())


@pytest.mark.parametrize("status", [300, 302])
@pytest.mark.parametrize("location", ["https://xn--a/", "https:[", "/a\\[//["])
async def test_a_redirect_that_is_no_url_is_an_auth_error(net, status, location):
    net.pages[RESOURCE_METADATA] = httpx.Response(status, headers={"location": location})
    with pytest.raises(AuthError):
        await net.call(net.oauth())


async def test_a_host_that_only_a_proxy_can_resolve_counts_as_public(net):
    async def unknown(*args):
        raise socket.gaierror

    net.getaddrinfo = unknown
    assert await net.call(net.oauth()) == 200


@pytest.mark.parametrize("named", [None, ROOT, ROOT + "/"])
async def test_a_server_without_resource_metadata_is_its_own_issuer(net, named):
    net.challenge = "Bearer"
    del net.pages[RESOURCE_METADATA]
    net.pages |= {f"{ROOT}/register": net.pages[REGISTER], f"{ROOT}/token": net.issue}
    if named:
        own = net.pages[ISSUER_METADATA] | {"issuer": named}
        net.pages[f"{ROOT}/.well-known/oauth-authorization-server"] = own
    flow = net.oauth()
    assert await net.call(flow) == 200
    credential = await flow.credential()
    assert (credential.issuer, credential.resource) == (named or ROOT, SERVER)
    assert credential.token_endpoint == (TOKEN if named else f"{ROOT}/token")


async def test_without_resource_metadata_a_client_still_goes_to_its_own_issuer(net):
    net.challenge = "Bearer"
    del net.pages[RESOURCE_METADATA]
    assert await net.call(auth.ClientCredentials(SERVER, CLIENT, http=net.http)) == 200
    assert form(net.sent_to(TOKEN)[0]) == {"grant_type": "client_credentials", "resource": SERVER}


@pytest.mark.parametrize("registered", [False, True])
async def test_a_secret_goes_in_the_form_if_the_issuer_takes_it_nowhere_else(net, registered):
    net.pages[ISSUER_METADATA]["token_endpoint_auth_methods_supported"] = ["client_secret_post"]
    net.pages[REGISTER]["client_secret"] = "hunter2"
    assert await net.call(net.oauth(client=None if registered else CLIENT)) == 200
    assert form(net.sent_to(TOKEN)[0])["client_secret"] == "hunter2"


async def test_an_employees_id_token_goes_only_to_the_provider(net):
    sso = "https://sso.example"
    metadata = {"issuer": sso, "token_endpoint": f"{sso}/token"}
    net.pages[f"{sso}/.well-known/openid-configuration"] = metadata
    net.pages[f"{sso}/token"] = {"access_token": "the-grant", "token_type": "N_A"}
    idp = auth.OAuthClient("sso-app", sso)
    options = {"scopes": "b a", "dpop": True, "http": net.http}
    flow = auth.EnterpriseManaged(SERVER, CLIENT, idp=idp, id_token="the-id", **options)
    assert await net.call(flow) == 200
    (exchange,), (trade,) = net.sent_to(f"{sso}/token"), net.sent_to(TOKEN)
    expected = {"subject_token": "the-id", "audience": ISSUER, "resource": SERVER, "scope": "a b"}
    assert form(exchange).items() >= expected.items()
    assert not exchange.headers.keys() & {"authorization", "dpop"}
    assert form(trade).items() >= {("assertion", "the-grant"), ("scope", "a b")}
    assert b"the-id" not in trade.content


@pytest.mark.parametrize(("url", "tries"), [(TOKEN, 2), (SERVER, 4)])
async def test_demands_for_a_nonce_are_met_but_not_for_ever(net, url, tries):
    flow = net.oauth(dpop=True)
    await flow.sign_in()
    net.requests.clear()
    headers = {"dpop-nonce": "n", "www-authenticate": 'DPoP error="use_dpop_nonce"'}
    net.pages[url] = lambda _: httpx.Response(
        401, headers=headers, json={"error": "use_dpop_nonce"}
    )
    net.valid.clear()
    assert await net.call(auth.StoredAuth(SERVER, http=net.http)) == 401
    proofs = [jws.extract_compact(r.headers["dpop"].encode()) for r in net.sent_to(url)]
    assert [b'"nonce":"n"' in proof.payload for proof in proofs] == [False] + [True] * (tries - 1)


async def test_a_token_that_cannot_be_revoked_is_still_forgotten(net, caplog):
    net.pages[ISSUER_METADATA]["revocation_endpoint"] = f"{ISSUER}/gone"
    flow = net.oauth()
    await flow.sign_in()
    await flow.sign_out()
    assert await flow.credential() is None
    assert "was not revoked" in caplog.text
