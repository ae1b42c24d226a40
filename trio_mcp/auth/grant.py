"""What all ways of getting a new token have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TypedDict, Unpack

import httpx

from .._misuse import words
from ..errors import AuthError
from . import tokens
from .discovery import Challenge, Discovery
from .flow import StoredAuth
from .store import Credential, CredentialStore, OAuthClient
from .web import parse_url


class GrantOptions(TypedDict, total=False):
    """Keywords of every grant. All but the first two are those of `StoredAuth`."""

    scopes: Iterable[str]  # to ask for in place of those that the server's metadata lists
    dpop: bool  # bind tokens to a key, even if the server does not ask for that
    store: CredentialStore | None
    http: httpx.AsyncClient | None
    trusted_hosts: Iterable[str]


class Grant(StoredAuth, ABC):
    """A `StoredAuth` that can also get a new token, at first and when it needs more scopes."""

    def __init__(
        self, url: str, client: OAuthClient | None, **options: Unpack[GrantOptions]
    ) -> None:
        self._client = client
        self._scopes = words(options.pop("scopes", ()))
        self._dpop = options.pop("dpop", False)
        super().__init__(url, **options)  # type: ignore[misc]
        if client:
            self._web.trust(parse_url(client.issuer, ValueError).host)

    async def sign_in(self) -> None:
        """Get a new token now, rather than when a request is refused."""
        self._need_https()
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }
        ping = b'{"jsonrpc":"2.0","id":0,"method":"ping"}'
        async with self._lock:
            await self._load()
            fetched = await self._web.send("POST", str(self._url), headers, ping)
            challenge = Challenge.of(fetched.headers)
            found = await self._discover(challenge)
            if fetched.status != 401 and found.guessed:
                raise AuthError(f"{fetched.url} does not ask for sign-in (HTTP {fetched.status}).")
            await self._grant(challenge, found)

    @abstractmethod
    async def _obtain(
        self, draft: Credential, found: Discovery, working: Credential | None
    ) -> Credential:
        """Complete `draft`, which has everything but the token.

        `working` is an earlier credential from the same issuer that only lacks scopes.
        """

    async def _grant(self, challenge: Challenge, found: Discovery | None) -> bool:
        earlier = self.current
        found = found or await self._discover(challenge)
        metadata = found.metadata
        scopes = (challenge.scopes | self._scopes) or found.scopes
        working = None
        if earlier and earlier.issuer == metadata.issuer:
            scopes |= earlier.scopes
            working = earlier if challenge.error == "insufficient_scope" else None
        draft = Credential(
            "",
            metadata.issuer,
            scopes=scopes,
            resource=found.resource,
            client=self._client and tokens.with_auth_method(self._client, metadata),
            token_endpoint=metadata.token_endpoint,
            revocation_endpoint=metadata.revocation_endpoint,
            dpop_key=tokens.new_dpop_key() if self._dpop or found.dpop else None,
        )
        credential = await self._obtain(draft, found, working)
        async with self._store.lock(self._key):
            self._granted = await self._save(credential)
        return True
