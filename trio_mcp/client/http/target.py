"""The settings of an HTTP connection."""

import os
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager

import httpx
from msgspec import UNSET, UnsetType

from ..._concurrency import open_nursery
from ..._misuse import expect
from ..._protocol.headers import checked_headers
from ...auth.flow import StoredAuth
from ...auth.web import bare, is_confidential, parse_url
from ..connection import Connection
from ..transport import Transport
from .network import Network
from .origin import Origin
from .streamable import Streamable


class HTTP:
    """A server at a URL.

    `token` is sent as a bearer token, and `auth` is any `httpx.Auth`. With neither, the credential
    that `trio-mcp auth login` stored is used, if there is one. `verify` may be a file of trusted
    certificates. Without `proxy`, the usual environment variables apply, except to loopback.
    `client` takes the place of `verify` and `proxy`, and stays yours to close.
    """

    def __init__(
        self,
        url: str,
        *,
        token: str | UnsetType | None = UNSET,
        headers: Mapping[str, str] | None = None,
        auth: httpx.Auth | None = None,
        verify: bool | str | os.PathLike[str] | ssl.SSLContext = True,
        proxy: str | None = None,
        client: httpx.AsyncClient | None = None,
    ) -> None:
        try:
            parsed = parse_url(url, ValueError)
        except ValueError:
            raise ValueError("`url` must be an HTTP or HTTPS URL with a host") from None
        self._url = parsed.copy_with(userinfo=b"", fragment=None)
        self._headers = checked_headers(headers or {})
        # `None` is often a user's token that was not found, and must not become the stored one.
        self._may_use_stored = token is UNSET
        token = None if token is UNSET else token
        expect("auth", auth, httpx.Auth | None, "an httpx.Auth (for a bearer token, pass `token=`)")
        if token is not None and (auth is not None or "authorization" in self._headers):
            raise ValueError("Pass only one of `token`, `auth` and an Authorization header")
        if client is not None and (verify is not True or proxy is not None):
            raise ValueError("With `client`, set `verify` and `proxy` on that client")
        if proxy is not None:
            httpx.Proxy(proxy)  # raises `ValueError` for a bad one
        if token is not None:
            if len(token.split()) != 1:
                raise ValueError('`token` must be one word, without "Bearer"')
            if not is_confidential(parsed):
                raise ValueError(f"No token is sent to {bare(parsed)}: that needs HTTPS")
            self._headers |= checked_headers({"authorization": f"Bearer {token.strip()}"})
        elif auth is None and parsed.userinfo:
            auth = httpx.BasicAuth(parsed.username, parsed.password)
        if not isinstance(verify, bool | ssl.SSLContext):
            try:
                verify = ssl.create_default_context(cafile=verify)
            except OSError as error:
                raise ValueError(
                    f"`verify` is no file of certificates: {verify}: {error}"
                ) from None
        self._auth, self._verify, self._proxy, self._client = auth, verify, proxy, client

    @property
    def url(self) -> str:
        return str(self._url)

    def __repr__(self) -> str:
        return f"HTTP({bare(self._url)!r})"

    @asynccontextmanager
    async def open(self, connection: Connection) -> AsyncIterator[Transport]:
        async with aclosing(Network(self._url, self._verify, self._proxy, self._client)) as network:
            auth = self._auth or self._default_auth(network)
            async with open_nursery() as last_words:
                origin = Origin(self._url, self._headers, auth, network, connection, last_words)
                connection.credential = lambda: origin.credential
                transport = Streamable(origin)
                try:
                    yield transport
                finally:
                    transport.stop()
            await transport.session.end()

    def _default_auth(self, network: Network) -> httpx.Auth | None:
        client = self._client
        if "authorization" in self._headers:
            return None
        if client is not None and (client.auth or "authorization" in client.headers):
            return client.auth
        if not self._may_use_stored:
            return None
        is_stock = client is None and self._verify is True and self._proxy is None
        return StoredAuth(self.url, http=None if is_stock else network.client())
