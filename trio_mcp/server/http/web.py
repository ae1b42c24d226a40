"""A request that has been let in, and the way to answer it."""

from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
import trio

from ... import codec, types
from ..._httpd.asgi import Headers, Receive, Send
from ..._protocol.failures import public_error
from ...errors import INVALID_REQUEST, AuthError, RPCError

JSON = "application/json"
EVENTS = "text/event-stream"
_JSON_HEADER = (b"content-type", JSON.encode())
_EVENT_HEADERS = [
    (b"content-type", EVENTS.encode()),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]
_SECRET = ("authorization", "proxy-authorization", "cookie", "dpop", "mcp-session-id")


class Fields(dict[str, str]):
    """Request headers by lower-case name. Printing them shows no credential."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr({name: "..." if name in _SECRET else value for name, value in self.items()})


def read_fields(headers: Headers) -> Fields:
    # No header can hold a line break, and one pass in C is faster than a loop.
    texts = b"\n".join(chain(*headers)).decode("latin-1").split("\n")
    fields = Fields(zip(texts[::2], texts[1::2]))  # noqa: B905
    if len(fields) < len(headers):
        # Repeats are joined, so that a proxy and we cannot each believe a different one.
        values: dict[str, list[str]] = {}
        for name, value in zip(texts[::2], texts[1::2], strict=True):
            values.setdefault(name, []).append(value)
        return Fields({name: ", ".join(parts) for name, parts in values.items()})
    return fields


class HTTPRequest(msgspec.Struct):
    method: str
    headers: Fields
    #: Which of `JSON` and `EVENTS` the client takes.
    accepts: frozenset[str]
    body: bytes = b""
    user: Any = None
    #: With `auth`, the URLs that a challenge names: the endpoint's and its metadata's.
    urls: tuple[str, str | None] = ("", None)


@lru_cache(128)
def read_accept(header: str | None) -> frozenset[str]:
    items = (header or "*/*").lower().replace(" ", "").split(",")
    ranges = dict(item.partition(";")[::2] for item in items)

    def allows(media_type: str) -> bool:
        for name in (media_type, media_type.partition("/")[0] + "/*", "*/*"):
            if name in ranges:
                return not any(option.rstrip("0.") == "q=" for option in ranges[name].split(";"))
        return False

    return frozenset(filter(allows, (JSON, EVENTS)))


class Refusal(Exception):
    """Answers the request with an HTTP error, whose body is a JSON-RPC one."""

    def __init__(
        self,
        status: int,
        reason: str | RPCError,
        id: types.RequestId | None = None,
        headers: Headers | None = None,
    ) -> None:
        error = RPCError(INVALID_REQUEST, reason) if isinstance(reason, str) else reason
        self.status = status
        self.body = codec.encode(codec.ErrorResponse(id, public_error(error, "HTTP")))
        self.headers = headers or []

    @staticmethod
    def challenge(error: AuthError) -> "Refusal":
        value = error.www_authenticate
        headers = [(b"www-authenticate", value.encode())] if value else []
        return Refusal(error.status or 401, str(error), headers=headers)


class Reply:
    """Either `whole`, once, or `events` until the last. Both raise `OSError` if nobody is there."""

    streaming = False
    finished = False
    #: The connection's cancel scope, if the ASGI server lends it.
    scope: trio.CancelScope | None = None

    def __init__(self, receive: Receive, send: Send, scope: trio.CancelScope | None) -> None:
        self._receive, self._send, self.scope = receive, send, scope
        self.headers: Headers = []

    async def whole(self, status: int, body: bytes = b"") -> None:
        headers, self.finished = self.headers, True
        if body:
            headers.append(_JSON_HEADER)
        if status != 204:
            headers.append((b"content-length", b"%d" % len(body)))
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    async def refuse(self, refusal: Refusal) -> None:
        self.headers += refusal.headers
        await self.whole(refusal.status, refusal.body)

    async def events(self, data: bytes, last: bool = False) -> None:
        self.finished = last
        if not self.streaming:
            self.streaming = True
            headers = self.headers + _EVENT_HEADERS
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def wait_disconnected(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if self.finished:  # ASGI servers report the end of a response as a disconnect too
            await trio.sleep_forever()
