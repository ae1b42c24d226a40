"""Sending, refreshing and replacing tokens, on stub transports."""

import json
import logging
import time

import httpx
import pytest
import rich.pretty
import trio
from joserfc import jwk, jws, jwt

from tests.auth.stubs import ISSUER, ISSUER_METADATA, SERVER, form, hang
from trio_mcp import auth
from trio_mcp.errors import AuthError, TransportError

TOKEN = f"{ISSUER}/token"
NEEDS_WRITE = {"www-authenticate": 'Bearer error="insufficient_scope", scope="write"'}


@pytest.fixture
async def stored(net):
    """The default auth of a later run, after a sign-in."""
    await net.oauth().sign_in()
    net.requests.clear()
    return auth.StoredAuth(SERVER, http=net.http)


@pytest.fixture
def an_hour_passes(monkeypatch):
    now = time.time
    return lambda: monkeypatch.setattr(time, "time", lambda: now() + 3600)


async def test_without_a_credential_nothing_is_sent_fetched_or_written(net, store_path):
    assert await net.call(auth.StoredAuth(SERVER, http=net.http)) == 401
    (request,) = net.requests
    assert "authorization" not in request.headers
    assert not store_path.parent.exists()


async def test_a_running_client_picks_up_a_later_sign_in(net):
    running = auth.StoredAuth(SERVER, http=net.http)
    assert await net.call(running) == 401
    net.valid.add("api-key")
    await auth.StoredAuth("https://MCP.example:443/mcp/").save_token("api-key")
    assert await net.call(running) == 200


async def test_eight_refused_calls_share_one_sign_in(net):
    assert await net.call_together(net.oauth()) == [200] * 8
    assert len(net.shown) == 1


async def test_eight_refused_calls_share_one_declined_sign_in_and_a_later_call_asks_again(net):
    async def decline(url):
        return await net.approve(url) + "&error=access_denied"

    flow = net.oauth(decline)
    assert await net.call_together(flow) == [AuthError] * 8
    assert len(net.shown) == 1
    with pytest.raises(AuthError, match="access_denied"):
        await net.call(flow)
    assert len(net.shown) == 2


async def test_a_server_that_refuses_every_token_gets_one_sign_in(net):
    net.pages[SERVER] = lambda request: httpx.Response(401)
    assert await net.call_together(net.oauth()) == [401] * 8
    assert net.grants() == ["authorization_code"]


async def test_an_expired_token_is_refreshed_once_before_it_is_sent(net, stored, an_hour_passes):
    an_hour_passes()
    net.valid.clear()
    assert await net.call_together(stored) == [200] * 8
    assert net.grants() == ["refresh_token"]
    assert len(net.sent_to(SERVER)) == 8


async def test_a_slow_call_does_not_hold_up_a_refresh(net, stored, nursery):
    arrived = trio.Event()
    net.pages[f"{SERVER}/"] = lambda request: arrived.set() or hang(request)
    nursery.start_soon(net.call, stored, f"{SERVER}/")
    await arrived.wait()
    net.valid.clear()
    assert await net.call(stored) == 200


async def test_a_cancelled_refresh_still_stores_the_new_token(net, stored):
    before = await stored.credential()
    net.valid.clear()
    with trio.CancelScope() as scope:
        net.pages[TOKEN] = lambda request: scope.cancel() or net.issue(request)
        await net.call(stored)
    assert scope.cancelled_caught
    assert (await auth.StoredAuth(SERVER).credential()).refresh_token != before.refresh_token


async def test_an_issuer_outage_loses_nothing(net, stored, an_hour_passes):
    an_hour_passes()
    net.pages[TOKEN] = lambda request: httpx.Response(503)
    assert await net.call_together(stored) == [200] * 8
    assert net.grants() == ["refresh_token"]
    net.valid.clear()
    with pytest.raises(TransportError, match="HTTP 503"):
        await net.call(stored)
    net.pages[TOKEN] = net.issue
    assert await net.call(stored) == 200


async def test_a_store_that_cannot_be_written_costs_no_refresh_token(net, stored, monkeypatch):
    def disk_full(handle):
        raise OSError("No space left on device")

    net.valid.clear()
    with monkeypatch.context() as patch, pytest.raises(AuthError, match="No space left"):
        patch.setattr("os.fsync", disk_full)
        await net.call(stored)
    assert net.grants() == []
    assert await net.call(stored) == 200


async def test_a_step_up_that_nobody_answers_holds_up_no_refresh(net, nursery, an_hour_passes):
    await net.oauth().sign_in()
    is_shown = trio.Event()
    flow = net.oauth(lambda url: is_shown.set() or hang(url))
    net.pages[f"{SERVER}/write"] = lambda request: httpx.Response(403, headers=NEEDS_WRITE)
    nursery.start_soon(net.call, flow, f"{SERVER}/write")
    await is_shown.wait()
    for make_stale in (net.valid.clear, an_hour_passes):
        make_stale()
        assert await net.call(flow) == 200
    assert net.grants() == ["authorization_code", "refresh_token", "refresh_token"]


async def test_a_scope_that_was_withheld_is_known_and_a_later_run_asks_again(net):
    net.pages[TOKEN] = lambda request: net.issue(request) | {"scope": "read"}
    await net.oauth(scopes="read write").sign_in()
    later = net.oauth()
    assert (await later.credential()).granted_scopes == {"read"}
    net.pages[SERVER] = lambda request: httpx.Response(403, headers=NEEDS_WRITE)
    assert [await net.call(later), await net.call(later)] == [403, 403]
    assert len(net.shown) == 2


async def test_a_scope_is_asked_for_again_after_a_new_sign_in(net):
    flow = net.oauth(scopes="write")
    await flow.sign_in()
    await net.oauth().sign_out()
    await net.oauth().sign_in()
    net.pages[SERVER] = lambda request: httpx.Response(403, headers=NEEDS_WRITE)
    await net.call(flow)
    assert [query.get("scope") for query in net.shown] == ["write", None, "write"]


async def test_programs_with_clients_of_their_own_do_not_revoke_each_other(net):
    net.pages[ISSUER_METADATA]["revocation_endpoint"] = f"{ISSUER}/revoke"
    for id in "ab":
        await net.oauth(client=auth.OAuthClient(id, ISSUER)).sign_in()
    assert not net.sent_to(f"{ISSUER}/revoke")


async def test_a_machine_that_shares_the_file_leaves_the_persons_token(net, stored):
    client = auth.OAuthClient("job", ISSUER, "hunter2")
    for _ in range(2):
        flow = auth.ClientCredentials(SERVER, client, http=net.http, store=auth.FileStore())
        assert await net.call(flow) == 200
    assert net.grants() == ["client_credentials"]
    assert (await stored.credential()).client.id == "registered"


@pytest.mark.parametrize("was_bound", [False, True])
async def test_dpop_that_was_asked_for_is_never_done_without(net, was_bound, an_hour_passes):
    await net.oauth(dpop=was_bound).sign_in()
    an_hour_passes()
    net.pages[TOKEN] = lambda request: net.issue(request) | {"token_type": "Bearer"}
    with pytest.raises(AuthError, match="not bound to a key"):
        await net.call(net.oauth(dpop=True))
    assert not any("authorization" in request.headers for request in net.sent_to(SERVER))


async def test_a_sign_in_follows_a_redirect_only_within_the_origin(net):
    net.pages[f"{SERVER}/"], net.challenge = net.serve, net.challenge + ', scope="read"'
    for location in (f"{SERVER}/", "https://b.example/"):
        net.pages[SERVER] = httpx.Response(307, headers={"location": location})
        await net.oauth(store=auth.MemoryStore()).sign_in()
    assert [query.get("scope") for query in net.shown] == ["read", None]
    assert not net.sent_to("https://b.example/")


async def test_an_assertion_that_is_missing_or_of_the_wrong_type_is_named(net, tmp_path):
    client, path = auth.OAuthClient("pod", ISSUER), tmp_path / "token"
    flow = auth.WorkloadIdentity(SERVER, client, path.read_text, http=net.http)
    with pytest.raises(AuthError, match=r"cannot be read.*token"):
        await net.call(flow)
    path.write_text("jwt")
    assert await net.call(flow) == 200
    with pytest.raises(TypeError, match="assertion"):
        auth.WorkloadIdentity(SERVER, client, path)
    with pytest.raises(TypeError, match="private_key"):
        auth.OAuthClient("pod", ISSUER, private_key=path)


async def test_an_issuer_that_echoes_the_headers_shows_no_secret(net):
    net.pages[TOKEN] = lambda request: {"error": request.headers["authorization"]}
    flow = auth.ClientCredentials(SERVER, auth.OAuthClient("a", ISSUER, "hush"), http=net.http)
    with pytest.raises(AuthError, match=r"'Basic \*\*\*'"):
        await net.call(flow)


@pytest.mark.parametrize("code", ["invalid_grant", "invalid_client"])
async def test_a_refused_refresh_is_tried_once_and_then_needs_a_sign_in(net, stored, code, caplog):
    def refuse_refresh(request):
        if form(request)["grant_type"] == "refresh_token":
            return httpx.Response(400, json={"error": code})
        return net.issue(request)

    net.valid.clear()
    net.pages[TOKEN] = refuse_refresh
    assert await net.call_together(stored) == [401] * 8
    assert net.grants() == ["refresh_token"]
    assert code in caplog.text
    assert await net.call(net.oauth()) == 200
    assert await net.call(stored) == 200


async def test_a_refresh_token_that_is_not_replaced_is_kept(net, stored):
    before = await stored.credential()
    net.valid = {"next"}
    net.pages[TOKEN] = {"access_token": "next", "refresh_token": None}
    assert await net.call(stored) == 200
    assert (await stored.credential()).refresh_token == before.refresh_token


async def test_a_step_up_keeps_the_scopes_and_the_registration_and_is_asked_for_once(net):
    net.challenge += ', scope="read"'
    flow = net.oauth()
    await net.call(flow)
    net.pages[SERVER] = lambda request: httpx.Response(403, headers=NEEDS_WRITE)
    assert [await net.call(flow), await net.call(flow)] == [403, 403]
    assert [query["scope"] for query in net.shown] == ["read", "read write"]
    assert len(net.sent_to(f"{ISSUER}/register")) == 1


@pytest.mark.parametrize(
    "url", ["https://b.example/mcp", "http://mcp.example/mcp", "https://mcp.example:8443/mcp"]
)
async def test_no_token_goes_to_another_origin(net, stored, url):
    await net.call(stored, url)
    (request,) = net.requests
    assert "authorization" not in request.headers


async def test_no_token_goes_over_plain_http(net):
    url, store = "http://mcp.example/mcp", auth.MemoryStore()
    await store.save(url, {"": auth.Credential("api-key")})
    net.pages[url] = net.serve
    with pytest.raises(AuthError, match="needs HTTPS"):
        await net.call(net.oauth(url=url, store=store), url)
    (request,) = net.requests
    assert "authorization" not in request.headers


async def test_the_credentials_of_the_users_client_stay_out_of_sign_in(net):
    net.http.auth = ("me", "hunter2")
    net.http.headers["x-api-key"] = "hunter2"
    await net.oauth().sign_in()
    assert not [r for r in net.requests if r.headers.keys() & {"authorization", "x-api-key"}]


async def test_no_secret_is_in_a_log_a_repr_or_an_error(net, caplog):
    caplog.set_level(logging.DEBUG)
    client = auth.OAuthClient("app", ISSUER, "hunter2", auth_method="client_secret_post")
    flow = net.oauth(client=client)
    await net.call(flow)
    credential = await flow.credential()
    net.valid.clear()
    net.pages[TOKEN] = lambda request: httpx.Response(
        400, json={"error": "invalid_request", "error_description": f"\x1b[2J{request.content}"}
    )
    with pytest.raises(AuthError, match="invalid_request") as caught:
        await net.call(flow)
    shown = f"{caplog.text} {caught.value} {vars(flow)} {rich.pretty.pretty_repr(vars(flow))}"
    for secret in (
        credential.access_token,
        credential.refresh_token,
        "hunter2",
        "the-code",
        "\x1b",
    ):
        assert secret not in shown


async def test_a_token_that_would_break_a_header_is_refused(net):
    net.pages[TOKEN] = {"access_token": "abc\r\nX-Evil: 1"}
    with pytest.raises(AuthError, match="malformed") as caught:
        await net.call(net.oauth())
    assert "Evil" not in str(caught.value)


async def test_a_dpop_key_outlives_the_process_and_signs_the_refresh(net):
    await net.oauth(dpop=True).sign_in()
    net.valid.clear()
    assert await net.call(auth.StoredAuth(SERVER, http=net.http)) == 200
    assert net.requests[-1].headers["authorization"].startswith("DPoP ")
    proofs = [r.headers["dpop"] for r in net.requests if "dpop" in r.headers]
    key = jwk.import_key(jws.extract_compact(proofs[0].encode()).headers()["jwk"])
    claims = [jwt.decode(proof, key).claims for proof in proofs]
    assert [each["htu"] for each in claims] == [TOKEN, SERVER, TOKEN, SERVER]
    assert len({each["jti"] for each in claims}) == 4


@pytest.mark.parametrize(
    ("kind", "size", "algorithm"),
    [("RSA", 2048, "RS256"), ("EC", "P-384", "ES384"), ("OKP", "Ed25519", "Ed25519")],
)
async def test_a_private_key_signs_for_the_issuer_and_is_not_stored(
    net, store_path, kind, size, algorithm
):
    key = jwk.generate_key(kind, size)
    pem = "\ufeff" + key.as_pem(private=True).decode().replace("\n", "\r\n")
    client = auth.OAuthClient("job", ISSUER, private_key=pem, key_id="k1")
    flow = auth.ClientCredentials(SERVER, client, http=net.http, store=auth.FileStore())
    assert await net.call(flow) == 200
    token = jwt.decode(form(net.sent_to(TOKEN)[0])["client_assertion"], key, [algorithm])
    assert (token.claims["aud"], token.claims["sub"], token.header["kid"]) == (ISSUER, "job", "k1")
    assert "PRIVATE" not in store_path.read_text()


async def test_a_bad_private_key_is_named(net):
    client = auth.OAuthClient("job", ISSUER, private_key="key.pem")
    with pytest.raises(AuthError, match="private key of 'job'"):
        await net.call(auth.ClientCredentials(SERVER, client, http=net.http))


async def test_a_workload_fetches_its_assertion_each_time_and_leaves_the_persons_token(net, stored):
    assertions = iter(["first\n", "second\n"])

    async def assertion():
        return next(assertions)

    net.pages[TOKEN] = lambda request: net.issue(request) | {"refresh_token": None}
    flow = auth.WorkloadIdentity(SERVER, auth.OAuthClient("pod", ISSUER), assertion, http=net.http)
    assert await net.call(flow) == 200
    net.valid.clear()
    assert await net.call(flow) == 200
    assert [form(r)["assertion"] for r in net.sent_to(TOKEN)] == ["first", "second"]
    assert (await stored.credential()).client.id == "registered"


async def test_a_new_issuer_never_sees_the_old_ones_credentials(net, stored, store_path):
    other = "https://new.example"
    net.pages[f"{other}/.well-known/oauth-authorization-server"] = json.loads(
        json.dumps(net.pages[ISSUER_METADATA]).replace(ISSUER, other)
    )
    net.pages[f"{other}/register"] = {"client_id": "anew"}
    net.pages[f"{other}/token"] = net.issue
    net.pages["https://mcp.example/.well-known/oauth-protected-resource/mcp"].update(
        authorization_servers=[other]
    )
    net.valid.clear()
    assert await net.call(stored) == 401
    assert await net.call(net.oauth()) == 200
    (sent,) = map(form, net.sent_to(f"{other}/token"))
    assert (sent["grant_type"], sent["client_id"]) == ("authorization_code", "anew")
    assert list(json.loads(store_path.read_text())["servers"][SERVER]) == [ISSUER, other]


async def test_the_callback_ignores_strangers_and_closes_afterwards(net):
    statuses = []

    async def browse(url):
        back = await net.approve(url)
        async with httpx.AsyncClient(trust_env=False) as browser:
            for stray in (httpx.URL(back).join("/favicon.ico"), back + "x"):
                statuses.append((await browser.get(stray)).status_code)
            await browser.get(back)

    assert await net.call(net.oauth(browse, redirect_uri="http://127.0.0.1:0/callback")) == 200
    assert statuses == [400, 400]
    with pytest.raises(OSError):
        await trio.open_tcp_stream("127.0.0.1", httpx.URL(net.shown[0]["redirect_uri"]).port)


async def test_an_answer_with_another_state_is_refused(net):
    async def stale(url):
        return await net.approve(url) + "x"

    with pytest.raises(AuthError, match="not the answer"):
        await net.call(net.oauth(stale))
    assert not net.grants()


async def test_an_abandoned_sign_in_ends(net, autojump_clock):
    flow = net.oauth(hang, store=auth.MemoryStore())
    with pytest.raises(AuthError, match="Nobody signed in"):
        await net.call(flow)


async def test_a_redirect_port_that_is_taken_is_named(net):
    (taken,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with taken:
        uri = f"http://localhost:{taken.socket.getsockname()[1]}/back"
        with pytest.raises(AuthError, match=f"Cannot listen at {uri}"):
            await net.call(net.oauth(redirect_uri=uri))


@pytest.mark.parametrize("is_taken", [False, True])
async def test_a_step_up_registers_again_only_if_it_cannot_have_the_same_port(net, is_taken):
    flow = net.oauth(redirect_uri="http://127.0.0.1:0/callback")
    await net.call(flow)
    net.pages[SERVER] = lambda request: httpx.Response(403, headers=NEEDS_WRITE)
    port = httpx.URL(net.shown[0]["redirect_uri"]).port if is_taken else 0
    (other,) = await trio.open_tcp_listeners(port, host="127.0.0.1")
    async with other:
        await net.call(flow)
    assert len({query["redirect_uri"] for query in net.shown}) == 1 + is_taken
    assert len(net.sent_to(f"{ISSUER}/register")) == 1 + is_taken


async def test_a_server_that_wants_ever_more_scopes_gets_three_sign_ins(net):
    def greedy(request):
        challenge = f'Bearer error="insufficient_scope", scope="s{len(net.shown)}"'
        return httpx.Response(403, headers={"www-authenticate": challenge})

    net.pages[SERVER] = greedy
    assert await net.call(net.oauth()) == 403
    assert len(net.shown) == 3


async def test_a_plain_403_is_not_cured_by_a_sign_in(net):
    net.pages[SERVER] = httpx.Response(403)
    assert await net.call(net.oauth()) == 403
    assert not net.shown


async def test_a_damaged_dpop_key_is_named(net):
    store = auth.MemoryStore()
    await store.save(SERVER, {"": auth.Credential("t", token_type="DPoP", dpop_key={"kty": "EC"})})
    with pytest.raises(AuthError, match="DPoP key is damaged"):
        await net.call(net.oauth(store=store))


async def test_misuse_is_refused_at_once(net):
    with pytest.raises(ValueError, match="redirect_uri"):
        net.oauth(redirect_uri="http://app.example/back")
    with pytest.raises(ValueError, match="client_metadata_url"):
        net.oauth(client_metadata_url="https://app.example")
    with pytest.raises(ValueError, match="one word"):
        await net.oauth().save_token("two words")
    with pytest.raises(TypeError, match="AsyncClient"):
        httpx.Client(transport=httpx.MockTransport(net.serve)).get(SERVER, auth=net.oauth())
