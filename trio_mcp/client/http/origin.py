"""Requests to the server's origin, with credentials, and redirects that stay within it."""

from contextlib import nullcontext, suppress

import httpx
import trio

from ..._protocol.headers import SESSION, VERSION
from ..._stream.exchange import Exchange
from ..._stream.pending import Outgoing
from ..._stream.wires import Tap
from ...auth.flow import StoredAuth
from ...auth.web import MAX_REDIRECTS, bare
from ...errors import MCPError, TransportError
from ..connection import Connection
from ..transport import Headers
from . import turns
from .network import Network
from .response import EVENTS, JSON, HTTPResponse, failed

_BY_METHOD = {
    "POST": {"accept": f"{JSON}, {EVENTS}", "accept-encoding": "gzip", "content-type": JSON},
    "GET": {"accept": EVENTS, "accept-encoding": "identity"},
    "DELETE": {"accept": f"{JSON}, {EVENTS}"},
}
_NOT_PAUSED = nullcontext()
CLOSING_TIME = 2.0


class Origin:
    def __init__(
        self,
        url: httpx.URL,
        headers: Headers,
        auth: httpx.Auth | None,
        network: Network,
        connection: Connection,
        last_words: trio.Nursery,
    ) -> None:
        self.url, self._auth, self._network, self.connection = url, auth, network, connection
        #: For what should still be sent when the connection is closing.
        self.last_words = last_words
        self.is_stopped = False
        self.tap: Tap = connection.tap or (lambda direction, data: None)
        #: A legacy server's open requests by id, each with the request of ours that it came with.
        self.questions: dict[int | str, tuple[Exchange, Outgoing | None]] = {}
        self.open_questions = 0  # More than those, if the server repeats an id.
        self._notices = trio.CapacityLimiter(turns.MAX_NOTICES)
        self._first_signature: object = None
        self._headers = {method: {**headers, **own} for method, own in _BY_METHOD.items()}

    @property
    def credential(self) -> object:
        if self._network.is_given or not isinstance(self._auth, StoredAuth | None):
            return object()  # The user's own client or flow may act for somebody else each time.
        return self._auth.current if self._auth else None

    def stop(self) -> None:
        self.is_stopped = True
        self.last_words.cancel_scope.relative_deadline = CLOSING_TIME

    async def send(
        self, method: str, headers: Headers, body: bytes = b"", url: httpx.URL | None = None
    ) -> HTTPResponse:
        url = url or self.url
        # A call that brings its own credential is made on somebody else's behalf.
        auth = None if "authorization" in headers else self._auth
        # A caller's headers may say who is calling, and a cookie then stands for that user.
        is_shared = all(name.startswith(("mcp-", "last-event-id")) for name in headers)
        merged = {**self._headers[method], **headers}
        for _ in range(MAX_REDIRECTS + 1):
            request = self._network.build(method, url, merged, body)
            if "authorization" in headers and "cookie" not in headers:
                request.headers.pop("cookie", None)  # They stand for the connection's own user.
            if auth is None:
                response = await self._network.send(request, True, is_shared)
            else:
                response = await self._sign(request, auth, is_shared, "cookie" in merged)
            if response.status not in (301, 302, 307, 308) or b"location" not in response.headers:
                return response
            try:
                moved = self.resolve(url, response.headers[b"location"])
                error = await response.error("There are too many redirects")
            except ValueError as refusal:
                raise await response.error(f"The redirect is refused: {refusal}") from None
            finally:
                await response.aclose()
            if url is self.url and (bare(moved), moved.query) == (f"{bare(url)}/", url.query):
                self.url = moved  # Web frameworks do this with every request.
            url = moved
        raise error

    async def deliver(self, headers: Headers, body: bytes, url: httpx.URL | None = None) -> None:
        """POST a message whose answer, if it has one, does not come in the response."""
        response = await self.send("POST", headers, body, url)
        try:
            if not response.is_success:
                raise await response.error()
        finally:
            await response.finish()

    async def notify(self, headers: Headers, body: bytes) -> None:
        self.tap("sent", body)
        await self.deliver_notice(headers, body, self.url)

    def notify_soon(self, headers: Headers, body: bytes) -> None:
        async def notify() -> None:
            with suppress(MCPError):
                await self.notify(headers, body)

        if not self.is_stopped:
            self.last_words.start_soon(notify)

    async def deliver_notice(self, headers: Headers, body: bytes, url: httpx.URL | None) -> None:
        """For a notification or an answer, which a server has no reason to sit on."""
        with self.connection.timers.limit(turns.NOTICE_TIME):
            async with self._notices:
                return await self.deliver(headers, body, url)
        raise TransportError(f"The server did not accept a message within {turns.NOTICE_TIME:g} s")

    def resolve(self, base: httpx.URL, reference: bytes) -> httpx.URL:
        """The URL that the server names. Raises `ValueError` unless it is in the same origin."""
        try:
            url = base.join(reference.decode(errors="replace").strip())
        except httpx.InvalidURL, ValueError:
            raise ValueError("it is not a valid URL") from None
        if not self._network.is_ours(url):
            raise ValueError(f"{bare(url)!r:.300} is in another origin")
        return url

    def _is_for_another(self, request: httpx.Request, unsigned: list[tuple[bytes, bytes]]) -> bool:
        """A user's own flow may sign for somebody else each time, unless a session is one's."""
        if VERSION not in request.headers or SESSION in request.headers:
            return False
        signature = request.url.query, set(request.headers.raw).difference(unsigned)
        self._first_signature = self._first_signature or signature
        return signature != self._first_signature

    async def _sign(
        self, request: httpx.Request, auth: httpx.Auth, is_shared: bool, has_own_cookie: bool
    ) -> HTTPResponse:
        """Run an auth flow as httpx does, with our timers stopped while it may be signing in."""
        pause, url = self.connection.timers.paused, request.url
        is_users = not isinstance(auth, StoredAuth)
        from_jar = request.headers.get("cookie") if is_users and not has_own_cookie else None
        unsigned = request.headers.raw if is_users else []
        flow = auth.async_auth_flow(request)
        try:
            with pause() if self.connection.revision is None else _NOT_PAUSED:
                request = await anext(flow)
            while True:
                is_ours = request.url is url or self._network.is_ours(request.url)
                if is_users and self._is_for_another(request, unsigned):
                    is_shared = False
                    if from_jar and request.headers.get("cookie") == from_jar:
                        del request.headers["cookie"]
                response = await self._network.send(request, is_ours, is_shared)
                if request.method == "DELETE":  # Nobody signs in to say goodbye.
                    return response
                try:
                    with pause() if response.status in (401, 403) else _NOT_PAUSED:
                        request = await flow.asend(response.raw)
                except StopAsyncIteration:
                    return response
                except BaseException:
                    await response.aclose()
                    raise
                await response.aclose()
        except httpx.HTTPError as error:
            raise failed(error, url) from None
        finally:
            await flow.aclose()
