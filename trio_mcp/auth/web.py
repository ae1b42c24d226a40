"""The small HTTP requests of OAuth, and the rules for where they may go.

Their URLs come from documents that a server wrote, so each is checked: HTTPS beyond loopback, and
no nearer to this machine than the server itself. A name could resolve differently between the
check and the connection, but the host that it then reaches has no certificate for that name.
"""

import functools
import ipaddress
import ssl
from contextlib import AsyncExitStack, suppress
from enum import IntEnum
from typing import NamedTuple

import httpx
import msgspec
import trio

from .._protocol.hosts import is_loopback
from ..errors import AuthError, TransportError

TIMEOUT = 15
MAX_BODY = 1 << 20
MAX_REDIRECTS = 5
JSON = "application/json"


@functools.cache
def stock_tls(verify: bool) -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context(verify)
    except OSError as error:
        reason = f"Cannot load the trusted certificates (see SSL_CERT_FILE): {error}"
        raise TransportError(reason, may_have_run=False) from None


def is_confidential(url: httpx.URL) -> bool:
    return url.scheme == "https" or (url.scheme == "http" and is_loopback(url.host))


def origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def bare(url: httpx.URL) -> str:
    """The URL without the parts that may hold a secret: user, password, query and fragment."""
    return origin(url) + url.raw_path.decode().partition("?")[0]


def parse_url(text: str, error: type[Exception] = AuthError) -> httpx.URL:
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 65536:
            return url
    raise error(f"{text[:200]!r} is not an HTTP or HTTPS URL.")


class _Distance(IntEnum):
    LINK_LOCAL = 0  # where clouds keep their machines' credentials
    LOOPBACK = 1
    PRIVATE = 2
    PUBLIC = 3


async def _distances(host: str) -> set[_Distance]:
    try:
        found = await trio.socket.getaddrinfo(host, None, type=trio.socket.SOCK_STREAM)
    except OSError, UnicodeError:
        return {_Distance.PUBLIC}  # Only a proxy can reach it, if anything can.
    return {_distance(str(info[4][0])) for info in found}


def _distance(text: str) -> _Distance:
    address = ipaddress.ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_link_local:
        return _Distance.LINK_LOCAL
    if address.is_loopback or address.is_unspecified:
        return _Distance.LOOPBACK
    return _Distance.PUBLIC if address.is_global else _Distance.PRIVATE


def _new_client(url: httpx.URL) -> httpx.AsyncClient:
    # Loading the trusted certificates is slow, and plain HTTP has no use for them.
    verify = stock_tls(True) if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx.AsyncClient(verify=verify, trust_env=not is_loopback(url.host), timeout=TIMEOUT)


class Fetched(NamedTuple):
    url: str
    status: int
    headers: httpx.Headers
    body: bytes

    def parse[T](self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=kind, strict=False)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise AuthError(f"The answer from {self.url} is malformed: {error}") from None


class Web:
    """Makes requests on the word of `server`."""

    def __init__(self, server: httpx.URL, http: httpx.AsyncClient | None) -> None:
        self._server = server
        self._http = http
        #: Hosts that the user vouches for, whatever their address.
        self.trusted = {server.host}

    async def check(self, text: str) -> httpx.URL:
        url = parse_url(text)
        if not is_confidential(url):
            raise AuthError(f"{bare(url)} is refused: beyond loopback, sign-in needs HTTPS.")
        if url.host not in self.trusted:
            nearest = min(await _distances(url.raw_host.decode()))
            if nearest < max(await _distances(self._server.raw_host.decode())):
                raise AuthError(
                    f"{self._server.host} points at {bare(url)}, a private address. "
                    f"If that is intended, add {url.host!r} to trusted_hosts."
                )
        return url

    async def follow(
        self, method: str, url: str, body: bytes = b"", headers: dict[str, str] | None = None
    ) -> Fetched:
        """A request that holds no secret, and its redirects. Only a GET may leave the origin."""
        for _ in range(MAX_REDIRECTS + 1):
            fetched = await self.send(method, url, body, headers)
            if not (300 <= fetched.status < 400 and "location" in fetched.headers):
                return fetched
            try:
                moved = httpx.URL(url).join(fetched.headers["location"])
            except httpx.InvalidURL, ValueError:
                break
            if method != "GET" and origin(moved) != origin(self._server):
                return fetched
            url = str(moved)
        raise AuthError(f"The redirects from {fetched.url} lead nowhere.")

    async def send(
        self, method: str, to: str, body: bytes = b"", headers: dict[str, str] | None = None
    ) -> Fetched:
        """One request. It follows no redirect, since its body may hold a secret."""
        name = bare(parse_url(to))
        headers = {"Accept": JSON, "User-Agent": "trio-mcp", **(headers or {})}
        try:
            with trio.fail_after(TIMEOUT):
                request = httpx.Request(method, await self.check(to), headers=headers, content=body)
                fetched = await self._send(request, name)
        except httpx.InvalidURL, UnicodeError:  # httpx parses `Location` without following it.
            raise AuthError(f"The redirects from {name} lead nowhere.") from None
        except (httpx.HTTPError, OSError, trio.TooSlowError) as error:
            reason = str(error) or f"no answer in {TIMEOUT} s"
        else:
            if fetched.status < 500 and fetched.status not in (408, 429):
                return fetched
            reason = f"HTTP {fetched.status}"
        raise TransportError(f"{name} failed: {reason}", may_have_run=False)

    async def _send(self, request: httpx.Request, name: str) -> Fetched:
        async with AsyncExitStack() as stack:
            http = self._http or await stack.enter_async_context(_new_client(request.url))
            # A plain `Auth` sets aside whatever credential the user's client would add.
            response = await http.send(
                request, stream=True, auth=httpx.Auth(), follow_redirects=False
            )
            stack.push_async_callback(response.aclose)
            # httpx unpacks a whole read at once. Only for one layer of gzip is that bounded.
            encoding = response.headers.get("content-encoding", "identity")
            if encoding.lower() not in ("", "identity", "gzip", "deflate"):
                raise AuthError(f"The answer from {name} has the encoding {encoding!r:.50}.")
            body = bytearray()
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_BODY:
                    raise AuthError(f"The answer from {name} is over {MAX_BODY} bytes.")
        return Fetched(name, response.status_code, response.headers, bytes(body))
