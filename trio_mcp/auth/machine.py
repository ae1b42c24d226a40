"""Grants that need no person. They keep their tokens in memory unless given a store."""

from collections.abc import Awaitable, Callable
from typing import Unpack

from . import tokens
from .discovery import Discovery, issuer_metadata
from .grant import Grant, GrantOptions
from .store import Credential, MemoryStore, OAuthClient
from .web import parse_url

# A JWT, or a function that fetches a current one each time that a token is needed.
Assertion = str | Callable[[], Awaitable[str]]

_JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"


class ClientCredentials(Grant):
    """Acts as `client` itself, which proves itself with its secret or its private key."""

    def __init__(self, url: str, client: OAuthClient, **options: Unpack[GrantOptions]) -> None:
        options["store"] = options.get("store") or MemoryStore()
        super().__init__(url, client, **options)

    async def _obtain(
        self, draft: Credential, found: Discovery, working: Credential | None
    ) -> Credential:
        form = await self._form(draft) | {"scope": " ".join(sorted(draft.scopes))}
        return await tokens.request_token(self._web, draft, form)

    async def _form(self, draft: Credential) -> dict[str, str]:
        return {"grant_type": "client_credentials"}


class WorkloadIdentity(ClientCredentials):
    """Trades a JWT that a platform gave this workload for a token (RFC 7523)."""

    def __init__(
        self, url: str, client: OAuthClient, assertion: Assertion, **options: Unpack[GrantOptions]
    ) -> None:
        super().__init__(url, client, **options)
        self._assertion = assertion

    async def _form(self, draft: Credential) -> dict[str, str]:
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
        self._web.trust(parse_url(idp.issuer, ValueError).host)
        self._idp = idp
        self._id_token = id_token

    async def _form(self, draft: Credential) -> dict[str, str]:
        metadata = await issuer_metadata(self._web, self._idp.issuer)
        at_provider = Credential(
            "",
            metadata.issuer,
            resource=draft.resource,
            client=tokens.with_auth_method(self._idp, metadata),
            token_endpoint=metadata.token_endpoint,
        )
        exchange = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "requested_token_type": "urn:ietf:params:oauth:token-type:id-jag",
            "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
            "subject_token": await _current(self._id_token),
            "audience": draft.issuer,
            "scope": " ".join(sorted(draft.scopes)),
        }
        grant = await tokens.request_token(self._web, at_provider, exchange)
        return {"grant_type": _JWT_BEARER, "assertion": grant.access_token}


async def _current(assertion: Assertion) -> str:
    return (assertion if isinstance(assertion, str) else await assertion()).strip()
