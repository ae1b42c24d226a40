"""Streamable HTTP on bare sockets, since an HTTP client would correct what we get wrong."""

import ssl
from base64 import b64encode
from urllib.parse import unquote, urlsplit

import httptools
import trio

from .._protocol import headers as names
from .._protocol.framing import MAX_MESSAGE_SIZE, Oversized
from .._protocol.sse import EventParser
from .._stream.process import Child
from ..errors import ProtocolError
from .case import CANCELLED, LISTEN, MODERN, Message, dig, is_id, loose
from .checks import Violation
from .expect import Sent, right_headers
from .judge import Judge
from .target import Target
from .wire import Wire

REMOTE_RATE = 10
# More would overflow the accept queue of a small server, which is no fault of its MCP.
_CONNECTIONS = 16
_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)


class _Response:
    """Collects what httptools parses."""

    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.headers: dict[str, str] = {}
        self.chunks: list[bytes] = []
        self.status = 0
        self.complete = self.reusable = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip(" \t")

    def on_headers_complete(self) -> None:
        status = self.parser.get_status_code()
        self.status = status if status >= 200 else 0
        self.reusable = self.parser.should_keep_alive()

    def on_body(self, data: bytes) -> None:
        self.chunks.append(data)

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)


async def connect(url: str) -> trio.abc.Stream:
    parts = urlsplit(url)
    host = parts.hostname or ""
    if parts.scheme == "http":
        return await trio.open_tcp_stream(host, parts.port or 80)
    context = ssl.create_default_context()
    return await trio.open_ssl_over_tcp_stream(
        host, parts.port or 443, ssl_context=context, https_compatible=True
    )


class HTTPWire(Wire):
    def __init__(
        self, judge: Judge, nursery: trio.Nursery, child: Child | None, target: Target
    ) -> None:
        super().__init__(judge, nursery, child)
        self.session = ""
        self._url = target.url
        self._pause = 0 if target.is_local else 1 / REMOTE_RATE
        parts = urlsplit(target.url)
        self._path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._headers = {
            "host": parts.netloc.rpartition("@")[2],
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
        }
        if parts.username:
            pair = unquote(f"{parts.username}:{parts.password or ''}")
            self._headers["authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
        self._headers |= {name.lower(): value for name, value in target.headers.items()}
        self._idle: list[trio.abc.Stream] = []
        self._open: dict[Sent, trio.CancelScope] = {}
        self._slots = trio.CapacityLimiter(_CONNECTIONS)
        self._connecting = trio.Lock()
        self._standing: Sent | None = None

    def unheard(self) -> list[Sent]:
        return [
            sent
            for sent in self._open
            if not (sent.status or sent.cancelled or sent.barrier or sent is self._standing)
            and sent.message.verb != "RAW"
        ]

    def tidy(self) -> None:
        for sent, scope in self._open.items():
            if sent is not self._standing:
                # A stream that has just carried its response may be about to end by itself.
                scope.relative_deadline = min(scope.relative_deadline, 0.2 if sent.response else 0)

    def listen(self) -> None:
        """Open the legacy GET stream, on which some servers ask their questions."""
        self._standing = Sent(Message(b"", verb="GET"))
        self._start(self._standing, 0)

    async def aclose(self) -> None:
        """End the session, so that a long run leaves none behind."""
        if self.session and not self.gone:
            await self._exchange(Sent(Message(b"", verb="DELETE")), trio.CancelScope(), 0)
        for stream in self._idle:
            await trio.aclose_forcefully(stream)

    async def send(self, batch: list[Sent], chunk: int, patience: float) -> None:
        # Only its response head shows that a request reached the server before its cancellation.
        for sent in (*self._open, *batch):
            sent.overtaken |= sent.cancelled and not sent.status
        for sent in batch:
            if self._pause:
                await trio.sleep(self._pause)
            if self.judge.revision == MODERN and sent.method == CANCELLED and not sent.flaw:
                for request, scope in self._open.items():
                    if request.cancelled and request.id == sent.params.get("requestId"):
                        self.note(
                            True, b"(closes the connection of request %a)" % (request.id,), sent
                        )
                        scope.cancel()
            else:
                self._start(sent, chunk)
        await trio.lowlevel.checkpoint()

    def _start(self, sent: Sent, chunk: int) -> None:
        scope = self._open[sent] = trio.CancelScope()
        self.nursery.start_soon(self._exchange, sent, scope, chunk)

    def _render(self, sent: Sent) -> bytes:
        message = sent.message
        if message.verb == "RAW":
            return message.data.replace(b"{path}", self._path.encode()).replace(
                b"{host}", self._headers["host"].encode()
            )
        headers: dict[str, str | None] = {**self._headers}
        headers |= right_headers(sent, self.judge.revision, self.judge.catalog)
        headers[names.SESSION] = self.session or None
        headers["content-length"] = str(len(message.data))
        if message.verb != "POST":
            headers["content-type"] = None
        lines = [f"{message.verb} {self._path} HTTP/1.1"]
        lines += [f"{k}: {v}" for k, v in (headers | message.headers).items() if v is not None]
        return "\r\n".join((*lines, "", "")).encode() + message.data

    async def _exchange(self, sent: Sent, scope: trio.CancelScope, chunk: int) -> None:
        # Streams that stay open must not use up the slots that the next ping needs.
        free = sent.barrier or sent.method in (LISTEN, CANCELLED, "") or sent.message.verb == "GET"
        try:
            with scope:
                async with trio.CapacityLimiter(1) if free else self._slots:
                    request = self._render(sent)
                    self.note(True, request, sent)
                    resumable = await self._attempt(sent, request, chunk)
                    if sent.barrier and not (sent.status or self.gone):
                        # A dying server accepts connections for a moment, and then cuts them.
                        await trio.sleep(0.1)
                        resumable = await self._attempt(sent, request, chunk)
                if not self.gone:
                    self.judge.closed(sent, resumable)
        finally:
            self._open.pop(sent, None)
            self.wake()

    async def _attempt(self, sent: Sent, request: bytes, chunk: int) -> bool:
        """Send and read. Returns whether the stream ended at a point where it can be resumed."""
        # A kept connection may have been closed meanwhile, and a new one dropped under load.
        for reuse in (not (sent.flaw or sent.murky), False):
            try:
                if reuse and self._idle:
                    stream = self._idle.pop()
                else:
                    async with self._connecting:
                        stream = await connect(self._url)
            except OSError as error:
                await self.lose(f"cannot be reached ({error})")
                return False
            response, resumable = _Response(), False
            try:
                await self._write(stream, request, chunk)
                resumable = await self._read(stream, sent, response)
            finally:
                plain = not (sent.flaw or sent.murky or sent.message.headers or sent.status >= 400)
                if response.complete and response.reusable and plain:
                    self._idle.append(stream)
                else:
                    await trio.aclose_forcefully(stream)
            if sent.status or sent.murky:
                break
        return resumable

    async def _write(self, stream: trio.abc.Stream, request: bytes, chunk: int) -> None:
        size = max(chunk, len(request) // 40) if chunk else len(request)
        try:
            for start in range(0, len(request), size or 1):
                await stream.send_all(request[start : start + size])
                if chunk:
                    await trio.sleep(0.001)
        except _BROKEN:
            return  # It may have refused early, and its answer may still be readable.

    async def _read(self, stream: trio.abc.Stream, sent: Sent, response: _Response) -> bool:
        events: EventParser | None = None
        size = 0
        try:
            while not response.complete and (data := await stream.receive_some(2**16)):
                response.parser.feed_data(data)
                if response.status and not sent.status:
                    self._head(sent, response)
                    kind = response.headers.get("content-type", "").lower()
                    events = EventParser() if kind.startswith("text/event-stream") else None
                if events:
                    for event in events.feed(b"".join(response.chunks)):
                        if event.data.strip() and event.type == "message":
                            self._deliver(event.data, sent)
                    response.chunks.clear()
                elif (size := size + len(data)) > MAX_MESSAGE_SIZE:
                    raise ProtocolError
                if events or not response.complete:
                    self.wake()
        except ProtocolError:
            self.judge.received(Oversized())
            return True
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if not (sent.murky or sent.message.headers):
                broken = Violation("not-protocol", "HTTP", f"The response is not HTTP: {error}.")
                self.judge.report([broken], sent)
        except _BROKEN:
            pass
        if body := b"".join(response.chunks):
            self._body(body, sent)
        return bool(events and events.last_event_id and self.judge.revision == "2025-11-25")

    def _head(self, sent: Sent, response: _Response) -> None:
        lines = "".join(f"\r\n{name}: {value}" for name, value in response.headers.items())
        self.note(False, f"HTTP/1.1 {response.status}{lines}".encode("latin-1"), sent)
        self.judge.head(sent, response.status, response.headers)
        if sent.method == "initialize" and not self.session:
            self.session = response.headers.get(names.SESSION, "")
        elif self.session and names.SESSION not in sent.message.headers:
            deleted = sent.message.verb == "DELETE" and response.status < 300
            self.judge.session_ended |= deleted
            # A server may end a session whenever it likes; the next case starts a new one.
            self.judge.spent |= deleted or (
                response.status == 404 and self.judge.revision != MODERN
            )

    def _body(self, body: bytes, sent: Sent) -> None:
        # The body of a refusal may be anything, and counts only if it claims to be JSON-RPC.
        if sent.status >= 300 or sent.message.verb != "POST":
            value = loose(body)
            if dig(value, "jsonrpc") is None or not (is_id(value.get("id")) or "error" in value):
                self.note(False, body, sent)
                return
        elif sent.status == 202 and dig(loose(body), "jsonrpc") is None:
            self.note(False, body, sent)
            if not sent.flaw:
                detail = "A 202 came with a body."
                self.judge.report([Violation("http-status", "202", detail, advisory=True)], sent)
            return
        self._deliver(body, sent)

    def _deliver(self, data: bytes, sent: Sent) -> None:
        self.note(False, data, sent)
        self.judge.received(data, sent)
