"""Requests to an issuer's token and revocation endpoints, and DPoP proofs (RFC 9449)."""

import re
import secrets
import time
from typing import Any
from urllib.parse import parse_qsl, urlencode

import httpx
import msgspec
from authlib.oauth2 import ClientAuth
from authlib.oauth2.rfc7523 import private_key_jwt_sign
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from joserfc import errors, jwk, jwt
from msgspec.structs import replace

from .._misuse import words
from ..errors import AuthError
from .discovery import IssuerMetadata
from .store import Credential, HeaderWord, OAuthClient
from .web import Fetched, Web, bare, parse_url

# A token is refreshed this long before it expires, or at half its life if that is later.
REFRESH_MARGIN = 30

# The two places for a client's secret.
SECRET_BASIC, SECRET_POST = "client_secret_basic", "client_secret_post"

Form = dict[str, str]

_SECRET_FIELDS = words(
    "code code_verifier refresh_token assertion client_assertion subject_token token"
)
_CURVES = {"P-256": "ES256", "P-384": "ES384", "P-521": "ES512", "Ed25519": "Ed25519"}


class IssuerError(AuthError):
    """The issuer said no. `code` is its OAuth error code."""

    code = ""


class _Problem(msgspec.Struct):
    error: str = ""
    error_description: str | None = None


class _Token(msgspec.Struct):
    access_token: HeaderWord
    token_type: str = "Bearer"
    expires_in: float | None = None
    refresh_token: str | None = None
    scope: str | list[str] | None = None


def refusal(fetched: Fetched, *hidden: str | None) -> IssuerError | None:
    """The error in `fetched`, if any. Some issuers echo what they were sent, hence `hidden`."""
    try:
        problem = fetched.parse(_Problem)
    except AuthError:
        problem = _Problem()
    if 200 <= fetched.status < 300 and not problem.error:
        return None
    text = ": ".join(filter(None, (problem.error, problem.error_description)))
    if pattern := "|".join(re.escape(secret) for secret in hidden if secret):
        text = re.sub(pattern, "***", text)
    error = IssuerError(f"{fetched.url} refused with HTTP {fetched.status}: {text[:300]!r}")
    error.code = problem.error
    return error


def new_draft(
    metadata: IssuerMetadata, client: OAuthClient | None, resource: str | None
) -> Credential:
    """A credential without a token yet: it says whom to ask for one, as whom, and for what."""
    if client and not client.auth_method:
        client = replace(client, auth_method=_auth_method(client, metadata))
    return Credential(
        "",
        metadata.issuer,
        resource=resource,
        client=client,
        token_endpoint=metadata.token_endpoint,
        revocation_endpoint=metadata.revocation_endpoint,
    )


def _auth_method(client: OAuthClient, metadata: IssuerMetadata) -> str:
    if client.private_key:
        return "private_key_jwt"
    if not client.secret:
        return "none"
    offered = metadata.token_endpoint_auth_methods_supported or ()
    return SECRET_POST if SECRET_POST in offered and SECRET_BASIC not in offered else SECRET_BASIC


async def request_token(web: Web, credential: Credential, form: Form) -> Credential:
    """`credential` with a new token, for the grant in `form`."""
    if not credential.token_endpoint:
        raise AuthError(f"The metadata of {credential.issuer!r} has no token_endpoint.")
    now = time.time()
    form = {**form, "resource": credential.resource or ""}
    token = (await _post(web, credential.token_endpoint, credential, form)).parse(_Token)
    life = token.expires_in
    return replace(
        credential,
        access_token=token.access_token,
        token_type="DPoP" if token.token_type.lower() == "dpop" else "Bearer",
        expires_at=now + life if life else None,
        refresh_at=now + max(life - REFRESH_MARGIN, life / 2) if life else None,
        refresh_token=token.refresh_token or credential.refresh_token,
        granted_scopes=credential.granted_scopes if token.scope is None else words(token.scope),
    )


async def revoke(web: Web, credential: Credential) -> None:
    if credential.revocation_endpoint:
        form = {"token": credential.refresh_token or credential.access_token}
        await _post(web, credential.revocation_endpoint, credential, form)


async def _post(
    web: Web, url: str, credential: Credential, form: Form, nonce: str | None = None
) -> Fetched:
    client = credential.client
    if client is None:
        raise AuthError(f"The credential from {credential.issuer!r} names no client.")
    headers, body = _authenticated(client, url, form)
    if credential.dpop_key:
        headers["DPoP"] = proof(credential.dpop_key, "POST", parse_url(url), nonce)
    fetched = await web.send("POST", url, body.encode(), headers)
    sent, basic = dict(parse_qsl(body)), headers.get("Authorization", "").removeprefix("Basic ")
    error = refusal(fetched, client.secret, basic, *map(sent.get, _SECRET_FIELDS))
    if error is None:
        return fetched
    if error.code == "use_dpop_nonce" and nonce is None and "dpop-nonce" in fetched.headers:
        return await _post(web, url, credential, form, fetched.headers["dpop-nonce"])
    raise error


def _authenticated(client: OAuthClient, url: str, form: Form) -> tuple[dict[str, str], str]:
    fields = {name: value for name, value in form.items() if value}
    method = client.auth_method
    if method == "private_key_jwt":
        method = "none"
        fields["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
        fields["client_assertion"] = _assertion(client)
    if method not in ClientAuth.DEFAULT_AUTH_METHODS:
        raise AuthError(f"The client authentication method {method!r} is not supported.")
    _, headers, body = ClientAuth(client.id, client.secret, method).prepare(
        "POST", url, {"Content-Type": "application/x-www-form-urlencoded"}, urlencode(fields)
    )
    return dict(headers), body


def _assertion(client: OAuthClient) -> str:
    pem = client.private_key or ""
    try:
        raw = load_pem_private_key(pem.encode(), None)
        kinds = {rsa.RSAPrivateKey: jwk.RSAKey, ec.EllipticCurvePrivateKey: jwk.ECKey}
        kind: Any = next((kinds[base] for base in kinds if isinstance(raw, base)), jwk.OKPKey)
        key = kind.import_key(pem.lstrip("\ufeff"), client.key_id and {"kid": client.key_id})
        algorithm = client.algorithm or _CURVES.get(key.get("crv"), "RS256")
        # The audience is the issuer. An endpoint's URL is whatever some metadata claims it to be.
        return private_key_jwt_sign(key, client.id, client.issuer, algorithm, expires_in=60)
    except (ValueError, TypeError, UnsupportedAlgorithm, errors.JoseError) as error:
        raise AuthError(f"The private key of {client.id!r} cannot sign: {error}") from None


def new_dpop_key() -> dict[str, Any]:
    return jwk.ECKey.generate_key("P-256").as_dict(private=True)


def proof(
    private: dict[str, Any], method: str, url: httpx.URL, nonce: str | None, token: str = ""
) -> str:
    claims = {"jti": secrets.token_urlsafe(), "htm": method, "htu": bare(url)}
    if nonce:
        claims["nonce"] = nonce
    if token:
        claims["ath"] = create_s256_code_challenge(token)  # It is the same hash as PKCE's.
    try:
        key = jwk.ECKey.import_key(private)
    except ValueError, errors.JoseError:
        raise AuthError("The stored DPoP key is damaged. Sign in again.") from None
    header = {"typ": "dpop+jwt", "alg": "ES256", "jwk": key.as_dict(private=False)}
    return jwt.encode(header, {**claims, "iat": int(time.time())}, key)
