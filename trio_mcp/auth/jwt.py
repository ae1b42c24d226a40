"""Checking JWT access tokens against the keys that their issuer publishes."""

import functools
import logging
import math
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import httpx
import msgspec
import trio
from joserfc import errors, jwk, jws, jwt

from .._misuse import words
from ..errors import AuthError, MCPError, TransportError
from .discovery import issuer_metadata
from .user import User
from .verifier import Implies, Verifier
from .web import Web, is_confidential, parse_url

KEYS_FRESH = 300  # seconds until the keys are fetched again
KEYS_USABLE = 24 * 3600  # ... and until they are given up, if that keeps failing
COOLDOWN = 5  # between fetches, so that made-up key ids cannot flood the issuer
MAX_CACHED = 10_000

logger = logging.getLogger("trio_mcp.auth")

# Public-key algorithms only: with HMAC, anybody could sign with a published key.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_REGISTRY = jws.JWSRegistry(
    algorithms=[*_ALGORITHMS, "EdDSA", "Ed25519"], strict_check_header=False
)
_REGISTRY.max_header_length = 16384  # Some issuers put a certificate chain there.
_MALFORMED = (errors.JoseError, ValueError, TypeError, KeyError, RecursionError, OverflowError)


class _KeyDocument(msgspec.Struct):
    keys: list[dict[str, Any]]


class JWTVerifier(Verifier):
    """Accepts JWTs that `issuer` signed for `audience`, which is normally this server's URL.

    The keys come from `jwks_url`, or else from wherever the issuer's metadata says. `leeway` is
    the clock difference to forgive, in seconds. `scopes` and `implies` are as in `Verifier`.
    """

    def __init__(
        self,
        issuer: str,
        audience: str,
        *,
        jwks_url: str | None = None,
        scopes: Iterable[str] = (),
        implies: Implies | None = None,
        leeway: int = 30,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        super().__init__(issuer, scopes, implies)
        source = parse_url(jwks_url or issuer, ValueError)
        if not is_confidential(source):
            raise ValueError(f"Keys must come over HTTPS beyond loopback, not from {source}.")
        if not (issuer and audience):
            raise ValueError("A JWTVerifier needs an issuer and an audience.")
        self._issuer = issuer
        self._jwks_url = jwks_url
        self._web = Web(source, http)
        self._claims = jwt.JWTClaimsRegistry(
            leeway=leeway,
            iss={"essential": True, "value": issuer},
            aud={"essential": True, "value": audience},
            exp={"essential": True},
        )
        self._keys = jwk.KeySet([])
        self._fetched = self._tried = -math.inf
        self._fetching = trio.Lock()
        # Checking a signature costs more than serving a call, and a token comes many times.
        self._verified = functools.lru_cache(MAX_CACHED)(self._decode)

    async def verify(self, token: str) -> User:
        await trio.lowlevel.checkpoint()
        age = time.monotonic() - self._fetched
        # While the keys are usable, one request renews them and the others do not wait for it.
        if age > KEYS_USABLE or (age > KEYS_FRESH and not self._fetching.locked()):
            await self._update_keys()
        try:
            try:
                user = self._verified(token)
            except errors.InvalidKeyIdError:
                await self._update_keys()
                user = self._verified(token)
            if (user.expires_at or 0) <= time.time():  # It may have been verified long ago.
                raise errors.ExpiredTokenError("exp")
        except errors.ExpiredTokenError:
            raise AuthError("The token has expired.") from None
        except (errors.InvalidClaimError, errors.MissingClaimError) as error:
            raise AuthError(f"The token is not valid here: {error.description}.") from None
        except _MALFORMED:
            raise AuthError("The token is not a JWT that the issuer signed.") from None
        return user

    def _decode(self, token: str) -> User:
        claims = jwt.decode(token, self._keys, registry=_REGISTRY).claims
        self._claims.validate(claims)
        if "cnf" in claims:
            raise AuthError("The token is bound to a key, so it is no bearer token.")
        client_id = claims.get("client_id") or claims.get("azp")
        # Some issuers give a machine's token no subject.
        subject = claims.get("sub") or (claims.get("client_id") and f"client:{client_id}")
        if not subject:
            raise errors.MissingClaimError("sub")
        scopes = words(claims.get("scope") or claims.get("scp") or ())
        expires_at = float(claims["exp"] + self._claims.leeway)
        return User(subject, self._issuer, scopes, claims, client_id, expires_at)

    async def _update_keys(self) -> None:
        async with self._fetching:
            if time.monotonic() - self._tried >= COOLDOWN:
                if self._keys:  # Hanging up on each request must not get round the cooldown.
                    self._tried = time.monotonic()
                try:
                    keys = await self._fetch_keys()
                except MCPError as error:
                    logger.warning("The keys of %s could not be fetched: %s", self._issuer, error)
                else:
                    if any(key not in keys.keys for key in self._keys):
                        self._verified.cache_clear()
                    self._keys, self._fetched = keys, time.monotonic()
                self._tried = time.monotonic()
        if time.monotonic() - self._fetched > KEYS_USABLE:
            raise TransportError(f"The keys of {self._issuer} are not available.")

    async def _fetch_keys(self) -> jwk.KeySet:
        url = self._jwks_url or (await issuer_metadata(self._web, self._issuer)).jwks_uri
        if not url:
            raise AuthError("Its metadata has no jwks_uri; pass jwks_url=.")
        fetched = await self._web.follow("GET", url)
        if fetched.status != 200:
            raise AuthError(f"{fetched.url} answered HTTP {fetched.status}.")
        keys = []
        for entry in fetched.parse(_KeyDocument).keys:
            with suppress(*_MALFORMED):  # One key of an unknown kind must not spoil the rest.
                keys.append(jwk.import_key(entry))
        return jwk.KeySet(keys)
