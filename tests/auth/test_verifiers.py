import base64
import json
import random
import time
from contextlib import suppress

import httpx
import pytest
import trio
from joserfc import jwk, jwt

from tests.auth.stubs import ISSUER, ISSUER_METADATA, SERVER, hang
from trio_mcp import auth
from trio_mcp.errors import AuthError, TransportError

KEYS = f"{ISSUER}/keys"
KEY, NEXT = (jwk.ECKey.generate_key("P-256", auto_kid=True) for _ in range(2))


def sign(key=KEY, header=(), **claims):
    claims = {"iss": ISSUER, "aud": SERVER, "sub": "alice", "exp": time.time() + 900, **claims}
    claims = {name: value for name, value in claims.items() if value is not None}
    header = {"alg": "ES256", "kid": key.kid, **dict(header)}
    return jwt.encode(header, claims, key, [header["alg"]])


def with_header(header):
    encoded = base64.urlsafe_b64encode(json.dumps(header).encode()).decode().rstrip("=")
    return f"{encoded}.{sign().split('.')[1]}."


def publish(net, *keys):
    unknown = {"kty": "EC", "crv": "P-999", "x": "AA", "y": "AA"}
    net.pages[KEYS] = {"keys": [unknown, *(key.as_dict(private=False) for key in keys)]}


@pytest.fixture
async def verifier(net):
    publish(net, KEY)
    return auth.JWTVerifier(ISSUER, SERVER, http=net.http)


@pytest.fixture
def advance(monkeypatch):
    def by(seconds):
        for name in ("time", "monotonic"):
            clock = getattr(time, name)
            monkeypatch.setattr(time, name, lambda clock=clock: clock() + seconds)

    return by


@pytest.mark.parametrize("claims", [{"scope": "a b"}, {"scp": ["a", "b"]}, {"scp": "a b"}])
async def test_a_good_token_gives_its_user(verifier, claims):
    user = await verifier.verify(sign(aud=["other", SERVER], azp="app", team="x", **claims))
    assert (user.id, user.issuer, user.scopes, user.client_id) == (
        "alice",
        ISSUER,
        {"a", "b"},
        "app",
    )
    assert user.claims["team"] == "x"


REFUSED = {
    "wrong issuer": lambda: sign(iss=ISSUER + "/"),
    "no issuer": lambda: sign(iss=None),
    "wrong audience": lambda: sign(aud=SERVER + "2"),
    "no audience": lambda: sign(aud=None),
    "expired": lambda: sign(exp=time.time() - 60),
    "no expiry": lambda: sign(exp=None),
    "not yet valid": lambda: sign(nbf=time.time() + 600),
    "no subject": lambda: sign(sub=None),
    "scope of the wrong type": lambda: sign(scope=7),
    "bound to a key": lambda: sign(cnf={"jkt": "x"}),
    "unknown key": lambda: sign(NEXT),
    "forged key id": lambda: sign(NEXT, {"kid": KEY.kid}),
    "its own key": lambda: sign(NEXT, {"jwk": NEXT.as_dict(private=False), "kid": KEY.kid}),
    "unsigned": lambda: with_header({"alg": "none", "kid": KEY.kid}),
    "HMAC": lambda: sign(jwk.OctKey.generate_key(256), {"alg": "HS256", "kid": KEY.kid}),
    "header of the wrong type": lambda: with_header(["alg"]),
    "empty": lambda: "",
    "huge": lambda: "a." * 500_000,
}


@pytest.mark.parametrize("fault", REFUSED)
async def test_a_bad_token_is_refused(verifier, fault):
    with pytest.raises(AuthError):
        await verifier.verify(REFUSED[fault]())


async def test_no_changed_token_is_accepted(verifier):
    token, rng = sign(), random.Random(0)
    await verifier.verify(token)
    for _ in range(300):
        at = rng.randrange(len(token) - 1)
        changed = token[:at] + rng.choice('AZaz09.="é\0'.replace(token[at], "")) + token[at + 1 :]
        with pytest.raises(AuthError):
            await verifier.verify(changed)


async def test_a_token_that_was_accepted_still_expires(verifier, advance):
    token = sign(exp=time.time() + 60)
    await verifier.verify(token)
    advance(100)
    with pytest.raises(AuthError, match="expired"):
        await verifier.verify(token)


async def test_keys_are_fetched_once_whatever_comes(net, verifier):
    async with trio.open_nursery() as nursery:
        for n in range(8):
            nursery.start_soon(verifier.verify, sign(sub=str(n)))
    for n in range(8):
        with pytest.raises(AuthError):
            await verifier.verify(sign(header={"kid": str(n)}))
    assert len(net.sent_to(KEYS)) == 1


async def test_cancelled_requests_cannot_flood_the_issuer(net, verifier, advance):
    await verifier.verify(sign())
    advance(6)
    for _ in range(8):
        with trio.CancelScope() as scope, suppress(AuthError):
            net.pages[KEYS] = lambda request: scope.cancel() or hang(request)
            await verifier.verify(sign(NEXT))
    assert len(net.sent_to(KEYS)) == 2


async def test_a_new_key_is_learned_and_a_withdrawn_one_stops_working(net, verifier, advance):
    old = sign()
    await verifier.verify(old)
    publish(net, KEY, NEXT)
    advance(6)
    assert (await verifier.verify(sign(NEXT))).id == "alice"
    publish(net, NEXT)
    advance(301)
    with pytest.raises(AuthError):
        await verifier.verify(old)


async def test_known_keys_outlast_an_outage_for_a_day(net, verifier, advance):
    await verifier.verify(sign())
    net.pages[KEYS] = lambda request: httpx.Response(503)
    advance(3600)
    assert (await verifier.verify(sign())).id == "alice"
    advance(24 * 3600)
    with pytest.raises(TransportError):
        await verifier.verify(sign())


@pytest.mark.parametrize(
    "make",
    [
        lambda: auth.JWTVerifier(ISSUER, ""),
        lambda: auth.JWTVerifier("http://id.example", SERVER),
        lambda: auth.JWTVerifier(ISSUER, SERVER, jwks_url="file:///keys.json"),
        lambda: auth.StaticTokens({"": "alice"}),
    ],
)
def test_an_unsafe_setting_is_refused_at_once(make):
    with pytest.raises(ValueError):
        make()


def test_a_key_tells_users_apart_and_ignores_the_token():
    keys = {auth.User(*fields).key for fields in [("a",), ("a", "b"), ("b", "a"), ("a", "None")]}
    assert len(keys) == 4
    assert auth.User("a", "b", scopes="read", expires_at=1).key in keys


@pytest.mark.parametrize(("uri", "message"), [(None, "no jwks_uri"), (f"{KEYS}2", "HTTP 404")])
async def test_the_log_says_why_there_are_no_keys(net, verifier, caplog, uri, message):
    net.pages[ISSUER_METADATA]["jwks_uri"] = uri
    with pytest.raises(TransportError):
        await verifier.verify(sign())
    assert message in caplog.text


def test_scopes_in_the_wrong_place_are_refused_at_once():
    with pytest.raises(TypeError, match="scopes go by keyword"):
        auth.User("ann", {"write"})
    with pytest.raises(TypeError, match="a User or a user's id"):
        auth.StaticTokens({"token": ["write"]})
