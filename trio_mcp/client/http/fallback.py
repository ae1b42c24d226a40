"""The HTTP+SSE transport of 2024-11-05: one GET stream carries all that the server sends."""

from contextlib import aclosing

import httpx
import trio

from ... import codec
from ..._concurrency import open_nursery
from ..._protocol.sse import ServerEvent
from ..._stream.wires import Wire
from ...errors import MCPError, ProtocolError, TransportError
from ..wire import WireTransport, open_wire
from . import turns
from .origin import Origin
from .source import EventSource

_GREETING_TIME = 5.0


class _SSEWire(Wire):
    transport: WireTransport

    def __init__(self, origin: Origin, source: EventSource, posts: trio.Nursery) -> None:
        self._origin, self._source, self._posts = origin, source, posts
        self._connection = origin.connection
        self._events: list[ServerEvent] = []
        self._url: httpx.URL | None = None

    async def greet(self) -> None:
        """Open the stream, whose first event says where to POST."""
        with trio.move_on_after(_GREETING_TIME):
            response = await self._source.open()
            self._events = await self._source.receive()
        if not self._events or self._events[0].type != "endpoint":
            raise TransportError("The stream names no endpoint")
        try:
            self._url = self._origin.resolve(response.raw.url, self._events[0].data)
        except ValueError as refusal:
            raise ProtocolError(f"The server's endpoint is refused: {refusal}") from None

    async def receive(self) -> list[bytes]:
        try:
            events, self._events = self._events or await self._source.receive(), []
        except MCPError as error:
            self._connection.end(TransportError(f"The server's event stream ended. {error}"))
            raise trio.EndOfChannel from None
        return [event.data for event in events if event.type == "message"]

    async def send(self, messages: list[bytes]) -> None:
        for data in messages:
            if isinstance(message := codec.decode(data), codec.Request):
                # Some servers answer the POST only once the call has ended.
                self._posts.start_soon(self._post_request, data, message.id)
                continue
            try:
                await self._origin.deliver_notice({}, data, self._url)
            except MCPError as error:
                self._connection.warn(f"A message did not reach the server. {error}")

    async def _post_request(self, data: bytes, id: object) -> None:
        pending = self.transport.peer.pending
        # If it was cancelled meanwhile, its notice may have gone ahead and could not stop it.
        if outgoing := pending.find(id):
            try:
                await self._origin.deliver(outgoing.headers, data, self._url)
            except MCPError as error:
                pending.finish(id, error)


async def run_fallback(origin: Origin, *, task_status: trio.TaskStatus[WireTransport]) -> None:
    """Give the transport and run it until the connection ends."""
    turns.needs_turn.set(False)
    source, connection = EventSource(origin, {}), origin.connection
    async with aclosing(source), open_nursery() as posts:
        wire = _SSEWire(origin, source, posts)
        await wire.greet()
        async with open_wire(wire, connection) as wire.transport:
            task_status.started(wire.transport)
            await connection.ended.wait()
        posts.cancel_scope.cancel()
