"""One HTTP response, read within limits."""

import io
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import suppress

import httpx
import trio

from ... import codec
from ...auth.discovery import Challenge
from ...auth.web import bare
from ...errors import AuthError, DecodeError, HTTPError, MCPError, ProtocolError, TransportError

JSON, EVENTS = "application/json", "text/event-stream"
_CHUNK = 2**16
_SHOWN = 1000
_NO_SECRET = ("accept", "content-", "host", "mcp-", "origin", "user-agent")
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
# Seconds for the body of an error, and for the end of a body that holds nothing more for us.
ERROR_TIME, _END_TIME = 2.0, 0.25
_UNSENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)


def failed(error: Exception, url: httpx.URL) -> TransportError:
    """Our error for one that httpx, or a transport under it, has raised."""
    is_local = isinstance(error, httpx.LocalProtocolError)
    if is_local and "header" in str(error).lower():  # The text would quote it.
        return TransportError(f"A header for {bare(url)} is not valid", may_have_run=False)
    cause: BaseException = error
    for _ in range(8):  # httpx often leaves the reason to the error beneath.
        if getattr(cause, "errno", None):
            break
        inner = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else None
        cause = inner or cause.__cause__ or cause.__context__ or cause
    reason = str(cause if isinstance(cause, OSError) else error) or type(cause).__name__
    is_unsent = is_local or isinstance(error, _UNSENT)
    what = "Cannot connect to" if is_unsent else "Lost the connection to"
    return TransportError(f"{what} {bare(url)}: {reason:.300}", may_have_run=not is_unsent)


class HTTPResponse:
    """Whoever gets one must call `aclose` or `finish`, which then `release` its socket."""

    def __init__(self, raw: httpx.Response, release: Callable[[], Awaitable[None]] | None) -> None:
        self.raw, self._release = raw, release
        self.status = raw.status_code
        self.is_success = 200 <= self.status < 300
        self.headers = {k.lower(): v for k, v in raw.headers.raw}
        media_type = self.headers.get(b"content-type", b"").partition(b";")[0]
        self.type = media_type.strip().lower().decode("latin-1")
        self._chunks: AsyncIterator[bytes] | None = None
        self._inflater: zlib._Decompress | None = None
        self._packed = b""
        self._is_over = False
        self._start: bytes | None = None

    async def receive(self) -> bytes:
        """The next piece of the body, or nothing at its end."""
        try:
            chunks = self._chunks = self._chunks or self._begin()
            while not (self._inflater and (data := self._inflate(self._inflater))):
                data = await anext(chunks)
                if data and self._inflater is None:
                    break
                self._packed = data
            return data
        except StopAsyncIteration:
            self._is_over = True
            return b""
        except zlib.error as error:
            raise ProtocolError(f"The compressed answer is unreadable: {error}") from None
        except MCPError:
            raise
        except Exception as error:
            raise failed(error, self.raw.url) from None

    def _begin(self) -> AsyncIterator[bytes]:
        raw, encoding = self.raw, self.headers.get(b"content-encoding", b"").lower()
        if raw.is_stream_consumed:  # by an auth flow or an event hook
            return aiter(httpx.ByteStream(raw.content))
        if encoding in (b"gzip", b"deflate"):
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        elif encoding not in (b"", b"identity"):
            raise ProtocolError(f"The answer has the encoding {encoding!r:.50}, not gzip")
        assert isinstance(raw.stream, httpx.AsyncByteStream)
        return aiter(raw.stream)

    def _inflate(self, inflater: zlib._Decompress) -> bytes:
        """One piece at a time: httpx would inflate a whole read, however large it turns out."""
        while True:
            if inflater.eof:
                inflater = self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            data = inflater.decompress(self._packed, _CHUNK)
            self._packed = inflater.unused_data or inflater.unconsumed_tail
            if data or not self._packed:
                return data

    async def read(self, limit: int) -> bytes:
        body = io.BytesIO()  # It grows in place, and gives up its bytes without a copy.
        while chunk := await self.receive():
            if body.tell() + len(chunk) > limit:
                raise too_large(limit)
            body.write(chunk)
        return body.getvalue()

    async def start(self) -> bytes:
        """As much of an error's body as is worth waiting for."""
        if self._start is None:
            self._start = b""
            with trio.move_on_after(ERROR_TIME), suppress(MCPError):
                while len(self._start) < _CHUNK and (chunk := await self.receive()):
                    self._start += chunk
        return self._start

    async def error(self, advice: str = "") -> HTTPError | AuthError:
        """The error for a response that holds no answer."""
        request, headers = self.raw.request, self.raw.headers
        text = (await self.start()).decode(errors="replace")
        # Error pages like to quote the request, credentials and all.
        values = [v for name, v in request.headers.items() if not name.startswith(_NO_SECRET)]
        for secret in " ".join([*values, *request.url.params.values()]).split():
            text = text.replace(secret, "...") if len(secret) >= 8 else text
        error = HTTPError(self.status, headers, text[:_SHOWN])
        if message := rpc_error(text.encode()):
            error.args = (f"HTTP {self.status}: {message.error.message[:_SHOWN]!r}",)
        if self.status == 401:
            url = bare(request.url) + ("?..." if request.url.query else "")
            advice = f"Check the token, or sign in with `trio-mcp auth login {url}`"
        elif self.status == 403 and Challenge.of(headers).error == "insufficient_scope":
            advice = "The token lacks a scope (insufficient_scope)"
        else:
            error.args = (f"{error}. {advice}",) if advice else error.args
            return error
        return AuthError(
            f"{error}. {advice}", status=self.status, www_authenticate=error.www_authenticate
        )

    async def finish(self) -> None:
        """Close after a short wait for the body's end, which lets the socket be used again."""
        try:
            with trio.move_on_after(_END_TIME), suppress(MCPError):
                while await self.receive():
                    await trio.lowlevel.checkpoint()
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        if not self._is_over and isinstance(self._chunks, AsyncGenerator):
            # httpx nests these, and only an exception from within unwinds them all.
            with trio.CancelScope() as scope, suppress(Exception):
                scope.cancel()
                for _ in range(_CHUNK):
                    await anext(self._chunks)
        self._is_over = True
        release, self._release = self._release, None
        await self.raw.aclose()
        if release is not None:
            await release()


def rpc_error(body: bytes) -> codec.ErrorResponse | None:
    with suppress(DecodeError):
        if isinstance(message := codec.decode(body), codec.ErrorResponse):
            return message
    return None


def too_large(limit: int) -> ProtocolError:
    return ProtocolError(f"The answer is larger than the limit of {limit} bytes (max_message_size)")
