"""An HTTP request, and the ways to answer it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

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


@dataclass(eq=False)
class Refusal(Exception):
    """Answers the request with an HTTP error, whose body is a JSON-RPC one."""

    status: int
    reason: str | RPCError
    id: types.RequestId | None = None
    headers: Sequence[tuple[bytes, bytes]] = ()


class HTTPRequest:
    """Answered by `respond`, once, or by `send_events` until the last.

    Both raise `OSError` if the client has gone.
    """

    body = b""
    user: Any = None
    #: With `auth`, the URLs that a challenge names: the endpoint's and its metadata's.
    urls: tuple[str, str | None] = ("", None)
    #: The connection's cancel scope, if the ASGI server lends it.
    scope: trio.CancelScope | None = None
    streaming = False
    #: Nothing more may be sent.
    finished = False

    def __init__(self, method: str, headers: Fields, receive: Receive, send: Send) -> None:
        self.method, self.headers = method, headers
        self.receive, self._send = receive, send
        #: Which of `JSON` and `EVENTS` the client takes.
        self.accepts = read_accept(headers.get("accept"))
        self.response_headers: Headers = []

    async def respond(self, status: int, body: bytes = b"") -> None:
        headers, self.finished = self.response_headers, True
        if body:
            headers.append(_JSON_HEADER)
        if status != 204:
            headers.append((b"content-length", b"%d" % len(body)))
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    async def refuse(self, refusal: Refusal | AuthError) -> None:
        if isinstance(refusal, AuthError):
            if challenge := refusal.www_authenticate:
                self.response_headers.append((b"www-authenticate", challenge.encode()))
            refusal = Refusal(refusal.status or 401, str(refusal))
        reason = refusal.reason
        error = RPCError(INVALID_REQUEST, reason) if isinstance(reason, str) else reason
        answer = codec.ErrorResponse(refusal.id, public_error(error, "HTTP"))
        self.response_headers += refusal.headers
        await self.respond(refusal.status, codec.encode(answer))

    async def send_events(self, data: bytes, last: bool = False) -> None:
        self.finished = last
        if not self.streaming:
            self.streaming = True
            headers = self.response_headers + _EVENT_HEADERS
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def wait_for_end(self) -> None:
        """Return once the client has gone or the response is complete: to ASGI, both are alike."""
        while (await self.receive())["type"] != "http.disconnect":
            pass
