"""A socket straight to the server, as an httpx transport for one request at a time.

httpx's own parses HTTP in Python and takes several locks for each request, which costs three times
what the rest of a call does. It is still used for whatever goes through a proxy.
"""

import math
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import httptools
import httpx
import trio

from ..._concurrency import open_nursery
from ..._httpd.asgi import Headers
from ..._httpd.messages import encode_head, writes_for
from ..._httpd.stream import RECEIVE_SIZE, DirectStream
from .response import ERROR_TIME

CONNECT_TIME = 30.0
# Under the five seconds of common servers, which could else close a socket as we write to it.
KEEP_ALIVE = 4.0
# Reads have no time limit, so it falls to the system to notice a host that has vanished.
SOCKET_OPTIONS = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}.items()
    if hasattr(socket, name)
]
_MAX_HEAD_SIZE = 2**17


class DirectLane(httpx.AsyncBaseTransport):
    _tcp: DirectStream | None = None
    _stream: trio.abc.Stream
    _usable_until = -math.inf

    def __init__(self, tls: ssl.SSLContext) -> None:
        self._tls = tls

    @staticmethod
    def takes(request: httpx.Request) -> bool:
        """Whether a request is like our own. An auth flow may make any."""
        return isinstance(request.stream, httpx.ByteStream) and not (
            request.method == "HEAD"
            or "transfer-encoding" in request.headers
            or request.extensions.get("timeout", {}).get("read")
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        line = b"%b %b HTTP/1.1" % (request.method.encode(), request.url.raw_path)
        assert isinstance(request.stream, httpx.ByteStream)
        try:
            writes = writes_for([encode_head(line, request.headers.raw), *request.stream])
        except ValueError as error:
            raise httpx.LocalProtocolError(str(error)) from None
        if self._tcp is None or time.monotonic() > self._usable_until or not self._tcp.is_quiet():
            await self._connect(request.url)
        await trio.lowlevel.checkpoint_if_cancelled()
        reply = _Reply(self._stream, self._replied)
        reply.keeps_alive = "close" not in request.headers.get("connection", "").lower()
        if len(writes) == 1:
            await self._write(writes)
            return await reply.begin()
        # A server may refuse a large request and stop reading it.
        async with open_nursery() as nursery:
            nursery.start_soon(self._write, writes)
            if not (response := await reply.begin()).is_success:
                reply.keeps_alive = False
                await reply.read_ahead()  # TLS cannot be read once a write has been cancelled.
                nursery.cancel_scope.cancel()
        return response

    async def aclose(self) -> None:
        self._close()

    async def _write(self, writes: list[bytes]) -> None:
        with suppress(trio.BrokenResourceError):  # The server may have said why it hung up.
            for data in writes:
                await self._stream.send_all(data)

    def _close(self) -> None:
        if self._tcp is not None:
            self._tcp.close()
            self._tcp = None

    def _replied(self, may_go_on: bool) -> None:
        self._usable_until = time.monotonic() + KEEP_ALIVE
        if not may_go_on:
            self._close()

    async def _connect(self, url: httpx.URL) -> None:
        self._close()
        host, is_tls = url.raw_host.decode(), url.scheme == "https"
        try:
            with trio.fail_after(CONNECT_TIME):
                opened = await trio.open_tcp_stream(host, url.port or (443 if is_tls else 80))
                sock = socket.socket(fileno=opened.socket.detach())
                self._stream = self._tcp = DirectStream(sock, write_timeout=math.inf)
                sock.setblocking(False)
                for option in SOCKET_OPTIONS:
                    sock.setsockopt(*option)
                if is_tls:
                    self._tls.set_alpn_protocols(["http/1.1"])
                    self._stream = trio.SSLStream(
                        self._tcp, self._tls, server_hostname=host, https_compatible=True
                    )
                    await self._stream.do_handshake()
        except (OSError, ValueError, trio.BrokenResourceError, trio.TooSlowError) as error:
            raise httpx.ConnectError(str(error) or "no answer") from error


class _Reply(httpx.AsyncByteStream):
    """One response as it arrives. When it is closed, `done` hears whether its socket may go on."""

    keeps_alive = True
    _is_complete = False
    _response: httpx.Response | None = None
    #: Raised only once what came before it has been read.
    _error: Exception | None = None

    def __init__(self, stream: trio.abc.Stream, done: Callable[[bool], None]) -> None:
        self._stream, self._done = stream, done
        self._fields: Headers = []
        self._body: list[bytes] = []
        self._since_body = 0
        self._parser = httptools.HttpResponseParser(self)
        # These endanger only a program that passes messages on.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    async def begin(self) -> httpx.Response:
        while self._response is None:
            await self._read()
        return self._response

    async def read_ahead(self) -> None:
        """Take in as much of the body as an error's is worth."""
        with trio.move_on_after(ERROR_TIME), suppress(httpx.TransportError):
            while not self._is_complete and sum(map(len, self._body)) < RECEIVE_SIZE:
                await self._read()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        while not self._body:
            if self._is_complete:
                raise StopAsyncIteration
            await self._read()
        body, self._body = self._body, []
        return b"".join(body)

    async def aclose(self) -> None:
        self._done(self._is_complete and self.keeps_alive and self._error is None)
        self._error = httpx.StreamClosed()
        del self._parser, self._response  # Both refer back to this.

    async def _read(self) -> None:
        if self._error is not None:
            raise self._error
        try:
            data = await self._stream.receive_some(RECEIVE_SIZE)
        except trio.BrokenResourceError as error:
            self._error = httpx.ReadError(str(error))
            raise self._error from error
        if data:
            return self._feed(data)
        names = {name.lower() for name, _ in self._fields}
        if self._response is None or names & {b"content-length", b"transfer-encoding"}:
            raise httpx.RemoteProtocolError("The server hung up before the end of its response")
        self._is_complete = True

    @trio.lowlevel.enable_ki_protection  # httptools would turn Ctrl-C into an error of its own.
    def _feed(self, data: bytes | bytearray) -> None:
        self._since_body += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._error = httpx.RemoteProtocolError(f"The response is not valid HTTP: {error}")
        if self._since_body > _MAX_HEAD_SIZE:
            self._error = httpx.RemoteProtocolError(f"The headers exceed {_MAX_HEAD_SIZE} bytes")

    # What follows is called by httptools.

    def on_message_begin(self) -> None:
        if self._is_complete:
            raise ValueError("There is a second response")
        self._fields = []

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields.append((name, value.rstrip()))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self._response = httpx.Response(status, headers=self._fields, stream=self)
            self.keeps_alive &= self._parser.should_keep_alive()

    def on_body(self, part: bytes) -> None:
        self._body.append(part)
        self._since_body = 0

    def on_message_complete(self) -> None:
        self._is_complete = self._response is not None
