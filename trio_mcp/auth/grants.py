"""Getting a new token: the steps that all grants share, and the grants that need no person."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from typing import TypedDict, Unpack

import httpx
from msgspec.structs import replace

from .._concurrency import call_back
from .._misuse import expect, words
from ..errors import AuthError
from .discovery import Challenge, Discovery, Guess, IssuerMetadata, issuer_metadata
from .flow import StoredAuth
from .store import Credential, CredentialStore, MemoryStore, OAuthClient
from .tokens import Form, new_dpop_key, new_draft, request_token
from .web import JSON, parse_url

# A JWT, or a function that fetches a current one each time that a token is needed.
Assertion = str | Callable[[], str | Awaitable[str]]
_AN_ASSERTION = "a JWT or a function that returns one, such as path.read_text"

_JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"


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
            self._web.trusted.add(parse_url(client.issuer, ValueError).host)

    async def sign_in(self) -> None:
        """Get a new token now, rather than when a request is refused."""
        self._need_https()
        headers = {"Content-Type": JSON, "Accept": f"{JSON}, text/event-stream"}
        ping = b'{"jsonrpc":"2.0","id":0,"method":"ping"}'
        async with self._lock:
            await self._load()
            fetched = await self._web.follow("POST", str(self._url), ping, headers)
            challenge = Challenge.of(fetched.headers)
            found = _, metadata = await self._discover(challenge)
            if fetched.status != 401 and isinstance(metadata, Guess):
                raise AuthError(f"{fetched.url} does not ask for sign-in (HTTP {fetched.status}).")
            await self._grant(challenge, found)

    @abstractmethod
    async def _obtain(self, draft: Credential, metadata: IssuerMetadata) -> Credential:
        """Complete `draft`, which has everything but the token."""

    async def _grant(self, challenge: Challenge, found: Discovery | None) -> bool:
        earlier = self.current
        server, metadata = found or await self._discover(challenge)
        draft = new_draft(metadata, self._client, server.resource)
        scopes = (challenge.scopes | self._scopes) or words(server.scopes_supported or ())
        if earlier and earlier.issuer == metadata.issuer:
            scopes |= earlier.scopes
            # An issuer that has forgotten a client shows an error page and never calls back. So a
            # registration is used again only while its token is known to work.
            if challenge.error == "insufficient_scope":
                client = draft.client or earlier.client
                draft = replace(draft, client=client, redirect_uri=earlier.redirect_uri)
        if self._dpop or challenge.dpop or server.dpop_bound_access_tokens_required:
            draft = replace(draft, dpop_key=new_dpop_key())
        credential = await self._obtain(replace(draft, scopes=scopes), metadata)
        if self._dpop and credential.token_type != "DPoP":
            raise AuthError(f"{metadata.issuer!r} gave a token that is not bound to a key (dpop).")
        async with self._store.lock(self._key):
            old = (await self._stored()).get(metadata.issuer)
            self._granted, self._asked = await self._save(credential), scopes
        # With the same client, the issuer might revoke the new token along with the old. And a
        # client that was given cannot share another's token, which its program may still be using.
        if old and not self._client and old.client != credential.client:
            await self._revoke(old)
        return True


class ClientCredentials(Grant):
    """Acts as `client` itself, which proves itself with its secret or its private key.

    Like its subclasses, it keeps its tokens in memory unless it is given a store.
    """

    def __init__(self, url: str, client: OAuthClient, **options: Unpack[GrantOptions]) -> None:
        options["store"] = options.get("store") or MemoryStore()
        super().__init__(url, client, **options)
        self._key += f"#{client.id}"  # In a shared store, it must not take a person's place.

    async def _obtain(self, draft: Credential, metadata: IssuerMetadata) -> Credential:
        form = await self._form(draft) | {"scope": " ".join(sorted(draft.scopes))}
        return await request_token(self._web, draft, form)

    async def _form(self, draft: Credential) -> Form:
        return {"grant_type": "client_credentials"}


class WorkloadIdentity(ClientCredentials):
    """Trades a JWT that a platform gave this workload for a token (RFC 7523)."""

    def __init__(
        self, url: str, client: OAuthClient, assertion: Assertion, **options: Unpack[GrantOptions]
    ) -> None:
        super().__init__(url, client, **options)
        expect("assertion", assertion, str | Callable, _AN_ASSERTION)
        self._assertion = assertion

    async def _form(self, draft: Credential) -> Form:
        return {"grant_type": _JWT_BEARER, "assertion": await _current(self._assertion)}


class EnterpriseManaged(ClientCredentials):
    """Acts for a person who has signed in at their company's identity provider.

    `idp` is this program's registration there, and `id_token` the person's ID token. The provider
    exchanges it for a grant (RFC 8693), which `client` then trades for a token.
    """

    def __init__(
        self,
        url: str,
        client: OAuthClient,
        *,
        idp: OAuthClient,
        id_token: Assertion,
        **options: Unpack[GrantOptions],
    ) -> None:
        super().__init__(url, client, **options)
        self._web.trusted.add(parse_url(idp.issuer, ValueError).host)
        self._idp = idp
        expect("id_token", id_token, str | Callable, _AN_ASSERTION)
        self._id_token = id_token

    async def _form(self, draft: Credential) -> Form:
        metadata = await issuer_metadata(self._web, self._idp.issuer)
        at_provider = new_draft(metadata, self._idp, draft.resource)
        exchange = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "requested_token_type": "urn:ietf:params:oauth:token-type:id-jag",
            "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
            "subject_token": await _current(self._id_token),
            "audience": draft.issuer,
            "scope": " ".join(sorted(draft.scopes)),
        }
        grant = await request_token(self._web, at_provider, exchange)
        return {"grant_type": _JWT_BEARER, "assertion": grant.access_token}


async def _current(assertion: Assertion) -> str:
    try:
        jwt: str = assertion if isinstance(assertion, str) else await call_back(assertion)
    except OSError as error:
        raise AuthError(f"The JWT to sign in with cannot be read: {error}") from None
    return jwt.strip()
