"""HTTP/1.1 without I/O: requests out of bytes, and the head of a message into them."""

import time
from collections import deque
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus

import httptools

from .asgi import Headers

MAX_HEAD_SIZE = 2**16
_LARGE_BODY = 2**17
_REASONS = {status.value: status.phrase.encode() for status in HTTPStatus}


class BadRequest(Exception):
    """The bytes on a connection cannot be served, and nothing after them can be trusted."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class ParsedRequest:
    """A request whose head is known. `body` holds the parts that nobody has taken yet."""

    __slots__ = ("body", "complete", "headers", "keep_alive", "method", "size", "target", "version")

    def __init__(self, parser: httptools.HttpRequestParser, target: bytes, headers: Headers):
        self.method = parser.get_method().decode()
        self.version = parser.get_http_version()
        self.keep_alive = self.version == "1.1" and parser.should_keep_alive()
        self.target = target
        self.headers = headers
        self.body: list[bytes] = []
        self.size = 0
        self.complete = False


class RequestParser:
    """Appends to `requests` as bytes arrive. Once `error` is set, no more will come."""

    def __init__(self, max_body_size: int) -> None:
        self.requests: deque[ParsedRequest] = deque()
        self.error: BadRequest | None = None
        self._unparsed = 0  # bytes since the last end of a head or piece of a body
        self._max_body_size = max_body_size
        self._parser = httptools.HttpRequestParser(self)
        self._target = b""
        self._headers: Headers = []

    def feed(self, data: bytes) -> None:
        self._unparsed += len(data)
        while self.error is None:
            try:
                self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
                continue
            except httptools.HttpParserError as error:
                # httptools wraps whatever a callback raises, Ctrl-C included.
                cause = error.__context__
                if isinstance(cause, KeyboardInterrupt):
                    raise cause from None
                malformed = BadRequest(400, f"Malformed request: {error}")
                self.error = cause if isinstance(cause, BadRequest) else malformed
            if self._unparsed >= MAX_HEAD_SIZE and not self.error:
                self.error = BadRequest(431, f"The headers exceed {MAX_HEAD_SIZE} bytes.")
            return

    def close(self) -> None:
        """Break the cycle through httptools, which would keep buffers until a collection."""
        del self._parser

    def _decline_upgrade(self) -> bytes:
        """The same head without the offer, as httptools skips the body of one that has it."""
        request, self._parser = self._request, httptools.HttpRequestParser(self)
        lines = [b"%b %b HTTP/1.1" % (request.method.encode(), request.target)]
        lines += [b"%b: %b" % field for field in request.headers if field[0] != b"upgrade"]
        return b"\r\n".join([*lines, b"\r\n"])

    def _check_size(self, size: int) -> None:
        if size > self._max_body_size:
            raise BadRequest(413, f"The body exceeds the limit of {self._max_body_size} bytes.")

    # What follows is called by httptools.

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        self._headers.append((name, value.rstrip()))
        if name == b"content-length":
            self._check_size(int(value))

    def on_headers_complete(self) -> None:
        request = self._request = ParsedRequest(self._parser, self._target, self._headers)
        self._target, self._headers, self._unparsed = b"", [], 0
        if request.method == "CONNECT":
            raise BadRequest(501, "This is not a proxy.")
        if not self._parser.should_upgrade():
            self.requests.append(request)

    def on_body(self, part: bytes) -> None:
        self._request.size += len(part)
        self._check_size(self._request.size)
        self._request.body.append(part)
        self._unparsed = 0

    def on_message_complete(self) -> None:
        self._request.complete = True
        self._headers.clear()  # trailers, which must not pass for headers of the next request


def response_head(status: int, headers: Headers) -> bytes:
    line = b"HTTP/1.1 %d %b" % (status, _REASONS.get(status, b""))
    return encode_head(line, [_date(int(time.time())), *headers])


def encode_head(first_line: bytes, headers: Headers) -> bytes:
    head = b"\r\n".join([first_line, *map(b": ".join, headers), b"\r\n"])
    if not head.count(b"\n") == head.count(b"\r") == len(headers) + 2:
        raise ValueError("A header contains a line break.")
    return head


def writes_for(pieces: list[bytes]) -> list[bytes]:
    """One write is cheaper than several, unless joining them copies a large body."""
    return pieces if sum(map(len, pieces)) > _LARGE_BODY else [b"".join(pieces)]


def refusal(status: int, reason: str) -> bytes:
    """A whole response, after which the connection closes."""
    body = reason.encode() + b"\n"
    headers = [
        (b"content-type", b"text/plain; charset=utf-8"),
        (b"content-length", b"%d" % len(body)),
        (b"connection", b"close"),
    ]
    return response_head(status, headers) + body


@lru_cache(1)
def _date(now: int) -> tuple[bytes, bytes]:
    return b"date", formatdate(now, usegmt=True).encode()
