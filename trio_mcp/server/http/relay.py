"""Passing a request to the worker that holds its session, suspended call or task."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
import trio

from ... import codec, types
from ..._concurrency import open_nursery
from ..._httpd.asgi import Headers
from ..._protocol import headers
from ..._protocol.revisions import CANCEL_SUSPENDED
from ...auth.user import User
from ...errors import INTERNAL_ERROR, DecodeError, RPCError, TransportError
from ..workers import Tunnel
from .web import Fields, HTTPRequest, Refusal, Reply, read_accept

if TYPE_CHECKING:
    from .endpoint import Endpoint

_PIECE = 2**19


class _Opening(msgspec.Struct, array_like=True):
    method: str
    headers: dict[str, str]
    body: bytes
    user: User | None
    urls: tuple[str, str | None]


class _Piece(msgspec.Struct, array_like=True):
    #: `None` for events.
    status: int | None
    headers: list[tuple[bytes, bytes]]
    data: bytes
    is_last: bool


class _Params(msgspec.Struct, rename="camel"):
    request_state: Any = None
    meta: types.JSONObject | None = msgspec.field(default=None, name="_meta")


class Relay:
    """Stands in front of an endpoint. A request that names no other worker goes straight to it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._worker = endpoint.runtime.worker
        self._worker.on_tunnel = self._serve

    def holder(self, request: HTTPRequest) -> str | None:
        """The other worker that the request is for, if any."""
        fields = request.headers
        method = fields.get(headers.METHOD, "")
        if method.startswith("tasks/"):
            return self._worker.holder_of(fields.get(headers.NAME))
        if headers.SESSION in fields:
            return self._worker.holder_of(fields[headers.SESSION])
        if method == "notifications/cancelled" or b'"requestState"' in request.body:
            with suppress(DecodeError):
                params = codec.parse(getattr(codec.decode(request.body), "params", None), _Params)
                state = params.request_state or (params.meta or {}).get(CANCEL_SUSPENDED)
                return self._worker.holder_of(state)
        return None

    async def forward(self, holder: str, request: HTTPRequest, reply: Reply) -> None:
        opening = _Opening(
            request.method, request.headers, request.body, request.user, request.urls
        )
        try:
            tunnel = await self._worker.open_tunnel(holder, msgspec.msgpack.encode(opening))
        except TransportError as error:
            message = f"The request belongs to another worker, which cannot be reached. {error}"
            raise Refusal(503, RPCError(INTERNAL_ERROR, message)) from None
        if tunnel is None:
            # That worker is gone. Here the id is unknown, or names a task's stored result.
            return await self._endpoint.handle(request, reply)
        try:
            async with open_nursery() as nursery:
                nursery.start_soon(_cancel_on_disconnect, reply, nursery.cancel_scope)
                await _copy(tunnel, reply)
                nursery.cancel_scope.cancel()
        except TransportError as error:
            if not reply.streaming:
                raise Refusal(502, RPCError(INTERNAL_ERROR, str(error))) from None
            await reply.events(b"", last=True)
        finally:
            tunnel.close()

    async def _serve(self, tunnel: Tunnel, first: bytes) -> None:
        sent = msgspec.msgpack.decode(first, type=_Opening)
        fields, accepts = Fields(sent.headers), read_accept(sent.headers.get("accept"))
        request = HTTPRequest(sent.method, fields, accepts, sent.body, sent.user, sent.urls)
        reply = _TunnelReply(tunnel)
        with suppress(ConnectionError):
            try:
                await self._endpoint.handle(request, reply)
            except Refusal as refusal:
                await reply.refuse(refusal)


async def _copy(tunnel: Tunnel, reply: Reply) -> None:
    body: list[bytes] = []
    while True:
        piece = msgspec.msgpack.decode(await tunnel.receive(), type=_Piece)
        reply.headers += piece.headers
        if piece.status is None:
            await reply.events(piece.data, piece.is_last)
        elif piece.is_last:
            await reply.whole(piece.status, b"".join([*body, piece.data]))
        else:
            body.append(piece.data)
        if piece.is_last:
            return


async def _cancel_on_disconnect(reply: Reply, scope: trio.CancelScope) -> None:
    await reply.wait_disconnected()
    scope.cancel()


class _TunnelReply(Reply):
    def __init__(self, tunnel: Tunnel) -> None:
        self._tunnel = tunnel
        self.headers: Headers = []

    async def whole(self, status: int, body: bytes = b"") -> None:
        await self._pass_on(status, body, True)

    async def events(self, data: bytes, last: bool = False) -> None:
        self.streaming = True
        await self._pass_on(None, data, last)

    async def wait_disconnected(self) -> None:
        with suppress(TransportError):
            await self._tunnel.receive()

    async def _pass_on(self, status: int | None, data: bytes, is_last: bool) -> None:
        for start in range(0, len(data) or 1, _PIECE):
            end, (extra, self.headers) = start + _PIECE, (self.headers, [])
            piece = _Piece(status, extra, data[start:end], is_last and end >= len(data))
            try:
                await self._tunnel.send(msgspec.msgpack.encode(piece))
            except TransportError as error:
                raise ConnectionResetError(str(error)) from None
