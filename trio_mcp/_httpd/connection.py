"""One connection: its requests in turn, each as one call of the ASGI app."""

import logging
import socket
from contextvars import copy_context
from dataclasses import dataclass, field
from ssl import SSLContext, SSLError
from typing import Any
from urllib.parse import unquote

import trio
from trio.lowlevel import checkpoint

from .asgi import CANCEL_SCOPE, App, Headers, Message
from .messages import BadRequest, ParsedRequest, RequestParser, refusal, response_head, writes_for
from .settings import RunnerSettings
from .stream import RECEIVE_SIZE, DirectStream

logger = logging.getLogger("trio_mcp.http")

_ASGI = {"version": "3.0", "spec_version": "2.4"}
_MIN_BODY_RATE = 4096  # bytes a second, below which an upload counts as dripping


@dataclass
class Shared:
    """What the connections to one listening socket have in common."""

    app: App
    settings: RunnerSettings
    tls: SSLContext | None
    stopping: bool = False
    held: set[Connection] = field(default_factory=set)
    # The deadline of each connection that waits for its client, longest-waiting first. The
    # runner sweeps this table, which costs far less than a timer for every read.
    waiting: dict[Connection, float] = field(default_factory=dict)


class Connection:
    def __init__(self, sock: socket.socket, peer: Any, shared: Shared) -> None:
        self.shared = shared
        self.scope = trio.CancelScope()
        self.parser = RequestParser(shared.settings.max_body_size)
        self.busy = False
        self.broken = False
        self._tcp = DirectStream(sock, shared.settings.write_timeout)
        self.stream: trio.abc.Stream = self._tcp
        if shared.tls:
            self.stream = trio.SSLStream(
                self._tcp, shared.tls, server_side=True, https_compatible=True
            )
        self._peer = peer
        shared.held.add(self)

    async def run(self) -> None:
        try:
            with self.scope:
                try:
                    await self._serve_requests()
                except BadRequest as error:
                    await self.stream.send_all(refusal(error.status, str(error)))
                if not self.broken:
                    await self._tcp.aclose()
        except (trio.BrokenResourceError, OSError) as error:
            if isinstance(cause := error.__cause__, SSLError):
                logger.info("TLS failed with %s: %s", self._peer[0], cause)
        finally:
            self.shared.held.discard(self)
            self.parser.close()
            self._tcp.close()

    async def read(self, deadline: float | None) -> int:
        """Feed the parser once and return how much came. Raises when the client has gone."""
        if deadline is not None:
            self.shared.waiting[self] = deadline
        try:
            data = await self.stream.receive_some(RECEIVE_SIZE)
        finally:
            self.shared.waiting.pop(self, None)
        if not data:
            raise trio.BrokenResourceError
        self.parser.feed(bytes(data))
        return len(data)

    async def _serve_requests(self) -> None:
        shared, settings, parser = self.shared, self.shared.settings, self.parser
        self._tcp.socket.setblocking(False)
        self._tcp.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        common: dict[str, Any] = {
            "type": "http",
            "asgi": _ASGI,
            "scheme": "https" if shared.tls else "http",
            "root_path": "",
            "client": self._peer[:2],
            "server": self._tcp.socket.getsockname()[:2],
            CANCEL_SCOPE: self.scope,
        }
        patience, now = settings.read_timeout, trio.lowlevel.current_clock().current_time
        task, context = trio.lowlevel.current_task(), copy_context()
        while not shared.stopping:
            # From the next wait on. Behind a proxy, the last request was somebody else's.
            task.context = context.copy()
            if parser.requests:
                await checkpoint()  # a client that pipelines must take turns too
            elif not parser.error:
                await self.read(now() + patience)
            if not parser.requests:
                deadline = now() + settings.read_timeout
                while not parser.requests:
                    if parser.error:
                        raise parser.error
                    await self.read(deadline)
            self.busy = True
            if not await ASGICall(self, parser.requests.popleft()).run(common):
                return
            self.busy, patience = False, settings.keep_alive_timeout


class ASGICall:
    """The `receive` and `send` of one request."""

    _body_deadline: float | None = None
    _body_taken = False
    _pipelined = 0
    _watch: trio.CancelScope | None = None
    _start: Message | None = None
    _head_sent = False
    _chunked = False
    _bodiless = False
    _finished = False

    def __init__(self, connection: Connection, request: ParsedRequest) -> None:
        self._connection = connection
        self._request = request

    async def run(self, common: dict[str, Any]) -> bool:
        """Call the app, and return whether the connection can serve another request."""
        connection, request = self._connection, self._request
        path, _, query = request.target.partition(b"?")
        if path.startswith((b"http://", b"https://")):
            path = b"/" + b"".join(path.split(b"/", 3)[3:])
        scope, text = common.copy(), path.decode("latin-1")
        scope["http_version"], scope["method"] = request.version, request.method
        scope["path"], scope["raw_path"] = unquote(text) if "%" in text else text, path
        scope["query_string"], scope["headers"] = query, request.headers
        try:
            await connection.shared.app(scope, self.receive, self.send)
        except Exception:
            was_cut_short = connection.parser.error and not request.complete
            if not (connection.broken or was_cut_short):
                logger.exception("The app failed on %s %r", request.method, scope["path"])
        if not (answered := self._finished):
            self._finish()
        while self._watch:  # a task that the app left behind must not read the next request
            await checkpoint()
        if not (self._head_sent or connection.broken):
            raise connection.parser.error or BadRequest(500, "The server failed to answer.")
        return answered and request.keep_alive and not connection.broken

    async def receive(self) -> Message:
        request = self._request
        try:
            if self._body_taken or self._finished:
                await self._wait_for_end()
            elif request.complete or await self._read_body():
                body, request.body = b"".join(request.body), []
                self._body_taken = request.complete
                return {"type": "http.request", "body": body, "more_body": not request.complete}
        except trio.BrokenResourceError:
            self._connection.broken = True
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        kind, connection = message["type"], self._connection
        if kind == "http.response.start" and self._start is None:
            self._start = message  # the head leaves with the first body, in one write
            return
        # Yielding here groups the writes of a scheduler pass. Waking a peer is the dearest part
        # of a write, and a proxy that gets a burst of them is woken only once.
        await checkpoint()
        if connection.broken:
            raise ConnectionResetError("The client has gone.")
        if self._start is None or self._finished or kind != "http.response.body":
            raise RuntimeError(f"Unexpected ASGI message {kind!r}")
        body, more = message.get("body", b""), message.get("more_body", False)
        head = b"" if self._head_sent else self._head(self._start, None if more else len(body))
        pieces = [head, *self._frame(body, more)]
        self._head_sent = True
        try:
            for data in writes_for(pieces):
                await connection.stream.send_all(data)
        except BaseException as error:  # even a cancelled write leaves half a message
            connection.broken, more = True, False
            if isinstance(error, trio.BrokenResourceError):
                raise ConnectionResetError("The client has gone.") from error
            raise
        finally:
            if not more:
                self._finish()

    def _finish(self) -> None:
        self._finished = True
        if self._watch:
            self._watch.cancel()

    async def _read_body(self) -> bool:
        """Wait for some of the body, and return whether any can come."""
        connection, request = self._connection, self._request
        timeout = connection.shared.settings.read_timeout
        if self._body_deadline is None:
            self._body_deadline = trio.current_time() + timeout
            expects = dict(request.headers).get(b"expect", b"").lower() == b"100-continue"
            if expects and request.version == "1.1" and not self._head_sent:
                await connection.stream.send_all(b"HTTP/1.1 100 Continue\r\n\r\n")
        while not (request.body or request.complete):
            if connection.parser.error:
                return False
            earned = await connection.read(self._body_deadline) / _MIN_BODY_RATE
            self._body_deadline = min(self._body_deadline + earned, trio.current_time() + timeout)
        return True

    async def _wait_for_end(self) -> None:
        """Return when the response is complete; raise if the client leaves first."""
        if self._finished or self._connection.broken:
            return await checkpoint()
        self._watch = trio.CancelScope()
        try:
            with self._watch:
                while self._pipelined < RECEIVE_SIZE:
                    self._pipelined += await self._connection.read(None)
                await trio.sleep_forever()
        finally:
            self._watch = None

    def _head(self, start: Message, length: int | None) -> bytes:
        request, status = self._request, start["status"]
        headers: Headers = list(start.get("headers", ()))
        self._bodiless = status in (204, 304) or request.method == "HEAD"
        if not self._bodiless and b"content-length" not in dict(headers):
            if length is not None:
                headers.append((b"content-length", b"%d" % length))
            elif request.version == "1.1":
                headers.append((b"transfer-encoding", b"chunked"))
                self._chunked = True
        if not (request.keep_alive and request.complete) or self._connection.shared.stopping:
            request.keep_alive = False
            headers.append((b"connection", b"close"))
        return response_head(status, headers)

    def _frame(self, body: bytes, more: bool) -> list[bytes]:
        if self._bodiless:
            return []
        if self._chunked:
            chunk = [b"%x\r\n" % len(body), body, b"\r\n"] if body else []
            return chunk if more else [*chunk, b"0\r\n\r\n"]
        return [body]
