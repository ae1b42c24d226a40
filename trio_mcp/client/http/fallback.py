"""The HTTP+SSE transport of 2024-11-05: one GET stream carries all that the server sends."""

from contextlib import aclosing

import httpx
import trio

from ... import codec
from ..._concurrency import open_nursery
from ..._protocol.sse import Event
from ..._stream.wires import Wire
from ...errors import MCPError, ProtocolError, TransportError
from ..connection import Connection
from ..wire import WireTransport, open_wire
from .endpoint import Endpoint
from .stream import EventStream

_GREETING_TIME = 5.0


class _SSEWire(Wire):
    transport: WireTransport

    def __init__(
        self, endpoint: Endpoint, stream: EventStream, connection: Connection, posts: trio.Nursery
    ) -> None:
        self._endpoint, self._stream = endpoint, stream
        self._connection, self._posts = connection, posts
        self._events: list[Event] = []
        self._url: httpx.URL | None = None

    async def greet(self) -> None:
        """Open the stream, whose first event says where to POST."""
        with trio.move_on_after(_GREETING_TIME):
            reply = await self._stream.open()
            self._events = await self._stream.receive()
        if not self._events or self._events[0].type != "endpoint":
            raise TransportError("The stream names no endpoint")
        try:
            self._url = self._endpoint.resolve(reply.response.url, self._events[0].data)
        except ValueError as refusal:
            raise ProtocolError(f"The server's endpoint is refused: {refusal}") from None

    async def receive(self) -> list[bytes]:
        try:
            events, self._events = self._events or await self._stream.receive(), []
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
                await self._endpoint.notify({}, data, self._url)
            except MCPError as error:
                self._connection.warn(f"A message did not reach the server. {error}")

    async def _post_request(self, data: bytes, id: object) -> None:
        pending = self.transport.peer.pending
        # If it was cancelled meanwhile, its notice may have gone ahead and could not stop it.
        if outgoing := pending.find(id):
            try:
                await self._endpoint.deliver(outgoing.headers, data, self._url)
            except MCPError as error:
                pending.finish(id, error)


async def run_fallback(
    endpoint: Endpoint, connection: Connection, *, task_status: trio.TaskStatus[WireTransport]
) -> None:
    """Give the transport and run it until the connection ends."""
    stream = EventStream(endpoint, {}, connection.max_message_size)
    async with aclosing(stream), open_nursery() as posts:
        wire = _SSEWire(endpoint, stream, connection, posts)
        await wire.greet()
        async with open_wire(wire, connection) as wire.transport:
            task_status.started(wire.transport)
            await connection.ended.wait()
        posts.cancel_scope.cancel()
