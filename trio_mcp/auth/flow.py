"""The client's loop: sign a request, and when it is refused get a better token and send it again.

A better token is, in this order: one that another task or process has stored meanwhile, a
refreshed one, or one from a new grant. Locks cover only those steps, never an MCP request.
"""

import copy
import logging
import time
from collections.abc import AsyncGenerator, Iterable
from typing import NoReturn

import httpx
import msgspec
import trio
from msgspec.structs import replace

from .._misuse import words
from ..errors import AuthError, MCPError
from .discovery import Challenge, Discovery, discover
from .store import Credential, CredentialStore, FileStore, HeaderWord, OAuthClient
from .web import TIMEOUT, Web, bare, is_confidential, origin, parse_url
lazy from .tokens import IssuerError, proof, request_token, revoke

MAX_RENEWALS = 3  # for one request

logger = logging.getLogger("trio_mcp.auth")


class StoredAuth(httpx.Auth):
    """Sends the stored credential for the server at `url`, and refreshes it. It never signs in.

    `http` makes the requests to the issuer, if they need your certificates or proxy.
    `trusted_hosts` may have private addresses although the server has a public one.
    """

    _client: OAuthClient | None = None
    _dpop = False
    #: The scopes that this flow's last grant asked for.
    _asked: frozenset[str] = frozenset()

    def __init__(
        self,
        url: str,
        *,
        store: CredentialStore | None = None,
        http: httpx.AsyncClient | None = None,
        trusted_hosts: Iterable[str] = (),
    ) -> None:
        self._url = parse_url(url, ValueError)
        self._origin = origin(self._url)
        self._is_confidential = is_confidential(self._url)
        # The server's name in the store. The query stays, since it may select a tenant.
        query = self._url.query.decode()
        self._key = bare(self._url).rstrip("/") + (f"?{query}" if query else "")
        self._store = FileStore() if store is None else store
        self._web = Web(self._url, http)
        self._web.trusted.update(words(trusted_hosts))
        # A person may take minutes to allow more scopes, and other calls need refreshes meanwhile.
        self._lock, self._step_up_lock = trio.Lock(), trio.Lock()
        self._loaded = False
        #: The credential that requests are signed with at present.
        self.current: Credential | None = None
        self._nonce: str | None = None
        # The last credential to come from a refresh, to come from a grant, and to fail to refresh.
        self._refreshed: Credential | None = None
        self._granted: Credential | None = None
        self._postponed: Credential | None = None
        self._failure: tuple[Challenge, MCPError | None] | None = None

    async def credential(self) -> Credential | None:
        """The stored credential, as it is now."""
        return await self._load()

    async def save_token(self, token: str) -> None:
        """Store a plain bearer token, such as an API key, as the server's credential."""
        try:
            msgspec.convert(token, HeaderWord)
        except msgspec.ValidationError:
            raise ValueError("A token is one word of printable ASCII.") from None
        self._need_https()
        async with self._store.lock(self._key):
            await self._save(Credential(token))

    async def sign_out(self) -> None:
        """Forget the server's credentials, and ask their issuers to revoke them."""
        async with self._store.lock(self._key):
            credentials = await self._stored()
            if credentials:
                await self._store.save(self._key, {})
            self.current = None
        for credential in credentials.values():
            await self._revoke(credential)

    def sync_auth_flow(self, request: httpx.Request) -> NoReturn:
        raise TypeError(f"{type(self).__name__} needs an httpx.AsyncClient.")

    async def async_auth_flow(
        self, request: httpx.Request
    ) -> AsyncGenerator[httpx.Request, httpx.Response]:
        if origin(request.url) != self._origin:
            yield request
            return
        if not self._is_confidential:
            if (yield request).status_code == 401:
                self._need_https()
            return
        await request.aread()
        if not self._loaded or self._due():
            await self._prepare()
        renewals = nonces = 0
        while True:
            used, failure = self.current, self._failure
            self._sign(request, used)
            response = yield request
            if used and used.dpop_key:
                self._nonce = response.headers.get("dpop-nonce", self._nonce)
            if response.status_code not in (401, 403):
                return
            challenge = Challenge.of(response.headers)
            if challenge.error == "use_dpop_nonce" and used and used.token_type == "DPoP":
                nonces += 1
                if nonces > MAX_RENEWALS:
                    return
            elif response.status_code == 401 or challenge.error == "insufficient_scope":
                renewals += 1
                if renewals > MAX_RENEWALS:
                    return
                if not await self._renew_once(used, challenge, renewals > 1, failure):
                    return
            else:
                return
            # httpx would read this body to its end, and it need not have one.
            await response.aclose()
            response.is_closed, response.stream = False, httpx.ByteStream(b"")

    def _need_https(self) -> None:
        if not self._is_confidential:
            message = f"No token is sent to {bare(self._url)}: beyond loopback, that needs HTTPS."
            raise AuthError(message, status=401)

    def _sign(self, request: httpx.Request, credential: Credential | None) -> None:
        if credential is None:
            return
        token, key = credential.access_token, credential.dpop_key
        request.headers["Authorization"] = f"{credential.token_type} {token}"
        if credential.token_type == "DPoP" and key:
            request.headers["DPoP"] = proof(key, request.method, request.url, self._nonce, token)

    async def _prepare(self) -> None:
        """Load or refresh the credential. If that fails, the request may yet work without it."""
        async with self._lock:
            try:
                if not self._loaded:
                    await self._load()
                if self._due():
                    await self._refresh(self.current)
            except MCPError as error:
                logger.warning("%s", error)
                self._postponed = self.current
            self._loaded = True

    def _due(self) -> bool:
        current = self.current
        if not (current and current.refresh_token and current.refresh_at):
            return False
        return current.refresh_at <= time.time() and current != self._postponed

    async def _renew_once(
        self, used: Credential | None, challenge: Challenge, again: bool, known: object
    ) -> bool:
        """Requests that are refused together share one renewal, and also its failure."""
        async with self._step_up_lock if challenge.error == "insufficient_scope" else self._lock:
            if self._failure and self._failure is not known and self._failure[0] == challenge:
                if self._failure[1]:
                    raise copy.copy(self._failure[1])
                return False
            try:
                renewed = await self._renew(used, challenge, again)
            except MCPError as error:
                self._failure = challenge, error
                raise
            self._failure = None if renewed else (challenge, None)
            return renewed

    async def _renew(self, used: Credential | None, challenge: Challenge, again: bool) -> bool:
        """Try for a better credential than `used`. `again` says that this request tried before."""
        if await self._reload(used):
            return True
        current = self.current
        if challenge.error == "insufficient_scope":
            # If we asked for these scopes before, the answer would be the same.
            if current and challenge.scopes <= self._asked & current.scopes:
                return False
            return await self._grant(challenge, None)
        if again and current and current == self._granted:
            return False
        found = None
        if current and current.refresh_token and not (again and current == self._refreshed):
            # The server may have changed its issuer.
            found = _, metadata = await self._discover(challenge)
            if await self._refresh(used, metadata.issuer):
                return True
        return await self._grant(challenge, found)

    async def _grant(self, challenge: Challenge, found: Discovery | None) -> bool:
        return False

    async def _discover(self, challenge: Challenge) -> Discovery:
        issuer = self._client.issuer if self._client else None
        preferred = self.current.issuer if self.current else None
        return await discover(self._web, self._url, challenge, issuer, preferred)

    async def _refresh(self, stale: Credential | None, issuer: str | None = None) -> bool:
        async with self._store.lock(self._key):
            if await self._reload(stale, issuer):
                return True
            current = self.current
            if not (current and current.refresh_token):
                return False
            form = {"grant_type": "refresh_token", "refresh_token": current.refresh_token}
            # The old refresh token is spent once it is sent, so the new one must reach the store.
            await self._save(current)  # which fails now if that cannot be written
            with trio.move_on_after(2 * TIMEOUT, shield=True):
                try:
                    fresh = await request_token(self._web, self._with_secrets(current), form)
                except IssuerError as error:
                    logger.warning("The token was not refreshed: %s", error)
                    if error.code == "invalid_grant":
                        await self._save(replace(current, refresh_token=None))
                    self._postponed = current
                    return False
                self._refreshed = await self._save(fresh)
                return await self._load(issuer) is not None  # It may not be bound to our key.
        return False

    async def _revoke(self, credential: Credential) -> None:
        try:
            await revoke(self._web, self._with_secrets(credential))
        except MCPError as error:
            logger.warning("The token is forgotten, but was not revoked: %s", error)

    def _with_secrets(self, credential: Credential) -> Credential:
        """Our client's secret may be newer than the stored one, and its key is never stored."""
        if not self._is_own(credential) or not (self._client and credential.client):
            return credential
        client = replace(self._client, auth_method=credential.client.auth_method)
        return replace(credential, client=client)

    def _is_own(self, credential: Credential) -> bool:
        own, client = self._client, credential.client
        return own is None or (own.issuer, own.id) == (credential.issuer, client and client.id)

    async def _reload(self, stale: Credential | None, issuer: str | None = None) -> bool:
        """Load again, and say whether somebody has put a fresh credential in place of `stale`."""
        new = await self._load(issuer)
        old = stale and (stale.access_token, stale.expires_at)
        return new is not None and (new.access_token, new.expires_at) != old and not self._due()

    async def _load(self, issuer: str | None = None) -> Credential | None:
        """Make the newest credential current. It must be from `issuer` and our client's, if set."""
        found = [each for each in (await self._stored()).values() if issuer in (None, each.issuer)]
        found = [each for each in found if self._is_own(each)]
        if self._dpop:
            found = [each for each in found if each.token_type == "DPoP"]
        self.current = found[-1] if found else None
        return self.current

    async def _stored(self) -> dict[str, Credential]:
        credentials = await self._store.load(self._key)
        # These hosts passed the address check at sign-in, if only on the user's word.
        for each in credentials.values():
            for url in filter(None, (each.issuer, each.token_endpoint)):
                self._web.trusted.add(parse_url(url).host)
        return credentials

    async def _save(self, credential: Credential) -> Credential:
        if credential.client:  # A private key stays where its owner keeps it.
            credential = replace(credential, client=replace(credential.client, private_key=None))
        credentials = await self._store.load(self._key)
        credentials.pop(credential.issuer, None)
        await self._store.save(self._key, {**credentials, credential.issuer: credential})
        self.current = credential
        return credential
