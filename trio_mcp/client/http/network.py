"""Where a request gets its socket.

One httpx pool looks at every connection for every request, and so slows down as they grow in
number. Here each request in flight has a transport to itself, a lane, and the lane that was freed
last is the first to be used again.
"""

import ssl
import time
from collections import deque
from functools import partial
from urllib.request import getproxies, proxy_bypass

import httpx

from ..._concurrency import logger
from ..._protocol.hosts import is_loopback
from ...auth.web import stock_tls
from ...errors import MCPError
from .lane import CONNECT_TIME, KEEP_ALIVE, SOCKET_OPTIONS, DirectLane
from .response import HTTPResponse, failed

_LIMITS = httpx.Limits(max_connections=1, keepalive_expiry=KEEP_ALIVE)
_EXTENSIONS = {"timeout": {"connect": CONNECT_TIME}}
# Of headers. The ids of sessions and events are the server's, and need not be ASCII.
_ENCODING = "utf-8"

Lane = httpx.AsyncBaseTransport


class _Body(httpx.ByteStream):
    """httpx's own is an async generator, which a cancelled request would leave unfinished."""

    def __aiter__(self) -> _Body:
        self._parts = iter(self)
        return self

    async def __anext__(self) -> bytes:
        if (part := next(self._parts, None)) is None:
            raise StopAsyncIteration
        return part


class Network:
    def __init__(
        self,
        url: httpx.URL,
        verify: bool | ssl.SSLContext,
        proxy: str | None,
        given: httpx.AsyncClient | None,
    ) -> None:
        self._url, self._verify, self._proxy, self._given = url, verify, proxy, given
        self.is_given = given is not None
        self._host = url.netloc.decode()
        self._own: httpx.AsyncClient | None = None
        self._idle: deque[tuple[float, Lane]] = deque()
        self._cookies = httpx.Cookies()  # Load balancers tie a session to a server with these.
        self._has_cookies = self._has_warned = self._is_closed = False
        if given is None:
            self._route = proxy or _proxy_from_environment(url)
            # Loading the trusted certificates takes longer than the rest of connecting.
            is_plain = url.scheme == "http"
            self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else _tls(verify)
            # An unusable proxy setting shows here, and not as a request that may have run.
            self._idle.append((time.monotonic(), self._new_lane()))

    def client(self) -> httpx.AsyncClient:
        """A client with the user's settings, for what a sign-in sends to other hosts."""
        if self._given is not None:
            return self._given
        if self._own is None:
            trust_env = self._route is not None or not is_loopback(self._url.host)
            context = _tls(self._verify)
            self._own = httpx.AsyncClient(verify=context, proxy=self._proxy, trust_env=trust_env)
        return self._own

    def build(
        self, method: str, url: httpx.URL, headers: dict[str, str], body: bytes
    ) -> httpx.Request:
        if (given := self._given) is not None:
            timeout = httpx.Timeout(**{**given.timeout.as_dict(), "read": None})
            fields = httpx.Headers(headers, _ENCODING)
            built = given.build_request(method, url, headers=fields, content=body, timeout=timeout)
            built.stream = _Body(body)
            return built
        headers = {"host": self._host, "user-agent": "trio-mcp", **headers}
        if body:
            headers["content-length"] = str(len(body))
        fields, stream = httpx.Headers(headers, _ENCODING), _Body(body)
        request = httpx.Request(method, url, headers=fields, stream=stream, extensions=_EXTENSIONS)
        request.read()
        if self._has_cookies:
            self._cookies.set_cookie_header(request)
        return request

    def is_ours(self, url: httpx.URL) -> bool:
        return (url.scheme, url.netloc) == (self._url.scheme, self._url.netloc)

    async def send(
        self, request: httpx.Request, is_ours: bool, keeps_cookies: bool
    ) -> HTTPResponse:
        """The response, with its body unread."""
        try:
            is_odd = type(request.stream) is not _Body and not DirectLane.takes(request)
            if self._given is not None or not is_ours or is_odd:
                return await self._send_by_client(request, keeps_cookies)
            lane = self._idle.pop()[1] if self._idle else self._new_lane()
            try:
                response = await lane.handle_async_request(request)
            except BaseException:
                await lane.aclose()
                raise
            response.request = request
            names = (name.lower() for name, _ in response.headers.raw)
            if keeps_cookies and b"set-cookie" in names:
                self._cookies.extract_cookies(response)
                self._has_cookies = True
        except MCPError:
            raise
        except Exception as error:
            raise failed(error, request.url) from None
        return HTTPResponse(response, partial(self._release, lane))

    async def _send_by_client(self, request: httpx.Request, keeps_cookies: bool) -> HTTPResponse:
        client = self.client()
        earlier = [] if keeps_cookies else list(client.cookies.jar)
        # A plain `Auth` sets aside the client's own, which the caller has applied.
        raw = await client.send(request, stream=True, auth=httpx.Auth(), follow_redirects=False)
        if raw.http_version == "HTTP/2" and not self._has_warned:
            self._has_warned = True
            logger.warning("httpx cannot cancel a request on HTTP/2: pass a client without http2")
        if not keeps_cookies and "set-cookie" in raw.headers:
            client.cookies.clear()  # httpx has stored them already.
            for cookie in earlier:
                client.cookies.jar.set_cookie(cookie)
        return HTTPResponse(raw, None)

    async def _release(self, lane: Lane) -> None:
        now = time.monotonic()
        self._idle.append((now, lane))
        while self._idle and (self._is_closed or self._idle[0][0] < now - KEEP_ALIVE):
            await self._idle.popleft()[1].aclose()

    async def aclose(self) -> None:
        self._is_closed = True
        while self._idle:
            await self._idle.pop()[1].aclose()
        if self._own is not None:
            await self._own.aclose()

    def _new_lane(self) -> Lane:
        if self._route is None:
            return DirectLane(self._context)
        return httpx.AsyncHTTPTransport(
            self._context, proxy=self._route, limits=_LIMITS, socket_options=SOCKET_OPTIONS
        )


def _tls(verify: bool | ssl.SSLContext) -> ssl.SSLContext:
    return stock_tls(verify) if isinstance(verify, bool) else verify


def _proxy_from_environment(url: httpx.URL) -> str | None:
    if is_loopback(url.host):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
