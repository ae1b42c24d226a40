"""Passing a request to the worker that holds its session, suspended call or task."""

from contextlib import nullcontext, suppress
from typing import Any

import msgspec
import trio

from ... import codec, types
from ..._concurrency import open_nursery
from ..._httpd.asgi import Headers
from ..._protocol import headers
from ..._protocol.revisions import CANCEL_SUSPENDED
from ...errors import INTERNAL_ERROR, AuthError, DecodeError, RPCError, TransportError
from ..workers import Tunnel, logger
from .endpoint import Endpoint
from .web import Fields, HTTPRequest, Refusal, read_accept

_PIECE, _FIRST_PIECE = 2**19, 2**16


class _Opening(msgspec.Struct, array_like=True):
    method: str
    headers: dict[str, str]
    #: The start of the body, and its whole size. The rest follows in the tunnel.
    body: bytes
    size: int
    urls: tuple[str, str | None]


class _Piece(msgspec.Struct, array_like=True):
    #: `None` for events.
    status: int | None
    headers: Headers
    data: bytes
    is_last: bool


class _Params(msgspec.Struct, rename="camel"):
    request_state: Any = None
    meta: types.JSONObject | None = msgspec.field(default=None, name="_meta")


def state_id(request: HTTPRequest) -> object:
    """The id of the task, session or suspended call that a request is about, if any."""
    method = request.headers.get(headers.METHOD, "")
    if method.startswith("tasks/"):
        return request.headers.get(headers.NAME)
    if headers.SESSION in request.headers:
        return request.headers[headers.SESSION]
    if method == "notifications/cancelled" or b'"requestState"' in request.body:
        with suppress(DecodeError):
            params = codec.parse(getattr(codec.decode(request.body), "params", None), _Params)
            return params.request_state or (params.meta or {}).get(CANCEL_SUSPENDED)
    return None


async def forward(endpoint: Endpoint, holder: str, request: HTTPRequest) -> None:
    """Have another worker answer a request."""
    body, size, worker = request.body, len(request.body), endpoint.runtime.worker
    opening = _Opening(request.method, request.headers, body[:_FIRST_PIECE], size, request.urls)
    try:
        tunnel = await worker.open_tunnel(holder, msgspec.msgpack.encode(opening))
    except TransportError as error:
        message = f"The request belongs to another worker, which cannot be reached. {error}"
        raise Refusal(503, RPCError(INTERNAL_ERROR, message)) from None
    if tunnel is None:
        # That worker is gone. Here the id is unknown, or names a task's stored result.
        return await endpoint.handle(request)
    try:
        async with open_nursery() as nursery:
            nursery.start_soon(_cancel_on_disconnect, request, nursery.cancel_scope)
            async with worker.uploads_to(holder) if size > _FIRST_PIECE else nullcontext():
                for start in range(_FIRST_PIECE, size, _PIECE):
                    await tunnel.send(body[start : start + _PIECE])
            await _copy(tunnel, request)
            nursery.cancel_scope.cancel()
    except TransportError as error:
        if not request.streaming:
            raise Refusal(502, RPCError(INTERNAL_ERROR, str(error))) from None
        await request.send_events(b"", last=True)
    finally:
        tunnel.close()


async def _copy(tunnel: Tunnel, request: HTTPRequest) -> None:
    body: list[bytes] = []
    while not request.finished:
        piece = msgspec.msgpack.decode(await tunnel.receive(), type=_Piece)
        request.response_headers += piece.headers
        if piece.status is None:
            await request.send_events(piece.data, piece.is_last)
        elif piece.is_last:
            await request.respond(piece.status, b"".join([*body, piece.data]))
        else:
            body.append(piece.data)


async def _cancel_on_disconnect(request: HTTPRequest, scope: trio.CancelScope) -> None:
    await request.wait_for_end()
    if not request.finished:
        scope.cancel()


async def serve_tunnel(endpoint: Endpoint, tunnel: Tunnel, first: bytes) -> None:
    """Answer a request that another worker forwards."""
    try:
        opening = msgspec.msgpack.decode(first, type=_Opening)
        body = bytearray(opening.body)
        while len(body) < opening.size:
            body += await tunnel.receive()
        request = _RelayedRequest(tunnel, opening, bytes(body))
        try:
            # Again, since a `User` may hold values that would not survive the way here.
            await endpoint.authenticate(request)
            if endpoint.is_stopping and _starts_work(request.body):
                # It could not finish. On 404, a legacy client sends it again in a new session.
                status = 404 if headers.SESSION in request.headers else 503
                raise Refusal(status, "The worker that the request belongs to is stopping.")
            await endpoint.handle(request)
        except (Refusal, AuthError) as refusal:
            await request.refuse(refusal)
    except ConnectionError, TransportError:
        pass  # the client or its worker has gone
    except Exception:
        logger.exception("A request from another worker failed")
    finally:
        tunnel.close()


def _starts_work(body: bytes) -> bool:
    with suppress(DecodeError):
        message = codec.decode(body)
        return isinstance(message, codec.Request) and not message.method.startswith("tasks/")
    return False


class _RelayedRequest(HTTPRequest):
    """Has a tunnel in place of an ASGI server."""

    def __init__(self, tunnel: Tunnel, sent: _Opening, body: bytes) -> None:
        self.method, self.body, self.urls = sent.method, body, sent.urls
        self.headers, self.accepts = Fields(sent.headers), read_accept(sent.headers.get("accept"))
        self.response_headers = []
        self._tunnel = tunnel

    async def respond(self, status: int, body: bytes = b"") -> None:
        await self._pass_on(status, body, True)

    async def send_events(self, data: bytes, last: bool = False) -> None:
        await self._pass_on(None, data, last)

    async def wait_for_end(self) -> None:
        with suppress(TransportError):
            await self._tunnel.receive()

    async def _pass_on(self, status: int | None, data: bytes, is_last: bool) -> None:
        self.finished = is_last
        for start in range(0, len(data) or 1, _PIECE):
            end = start + _PIECE
            extra, self.response_headers = self.response_headers, []
            piece = _Piece(status, extra, data[start:end], is_last and end >= len(data))
            try:
                await self._tunnel.send(msgspec.msgpack.encode(piece))
            except TransportError as error:
                raise ConnectionResetError(str(error)) from None
