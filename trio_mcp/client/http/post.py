"""One exchange over HTTP: a POST, and its response read as far as the answer."""

from codecs import BOM_UTF8

import trio

from ... import codec
from ..._protocol.headers import mirror
from ..._protocol.sse import ServerEvent
from ..._stream.pending import Answer, Outgoing
from ...errors import MCPError, ProtocolError
from ..transport import Headers
from .inbox import Inbox
from .origin import Origin
from .response import EVENTS, JSON, HTTPResponse, rpc_error
from .source import EventSource


class Post(Inbox):
    """The modern form."""

    outgoing: Outgoing
    may_be_asked = False
    failure: MCPError | None = None

    def __init__(self, origin: Origin, outgoing: Outgoing, headers: Headers) -> None:
        super().__init__(origin, {**outgoing.headers, **headers})
        self.outgoing, self.scope = outgoing, trio.CancelScope()

    def fail(self, failure: MCPError) -> None:
        self.failure = failure
        self.scope.cancel()

    def withdraw(self) -> None:
        """Tell the server that nobody waits. To close the response is all that this takes."""

    async def run(self) -> Answer:
        self._origin.tap("sent", self.outgoing.data)
        response = await self._send()
        if response.is_success and response.type == EVENTS:
            return await self._follow(response)
        try:
            if not response.is_success or response.type != JSON or response.status in (202, 204):
                return await self._refusal(response)
            body = (await response.read(self._connection.max_message_size)).removeprefix(BOM_UTF8)
        finally:
            await response.aclose()
        if (answer := await self.take(body)) is None:
            message = f"HTTP {response.status} holds no answer to the call: {body[:300]!r}"
            raise ProtocolError(message)
        return answer

    async def _send(self) -> HTTPResponse:
        outgoing = self.outgoing
        # Headers must agree with the JSON, whatever objects it was made from.
        params = codec.parse(outgoing.data)["params"] if outgoing.bindings else outgoing.params
        mirrored = mirror(outgoing.method, params or {}, outgoing.bindings)
        return await self._origin.send("POST", {**self.headers, **mirrored}, outgoing.data)

    async def _follow(self, response: HTTPResponse) -> Answer:
        connection = self._connection
        source = EventSource(self._origin, self.headers, response)
        try:
            while True:
                for event in await self._next_events(source):
                    if event.type == "endpoint" and connection.revision is None:
                        raise OldTransport("The server speaks HTTP+SSE")
                    if event.type == "message" and (answer := await self.take(event.data)):
                        if source.response is not None and connection.failure is None:
                            connection.nursery.start_soon(source.response.finish)
                            source.response = None
                        return answer
        finally:
            await source.aclose()

    async def _next_events(self, source: EventSource) -> list[ServerEvent]:
        return await source.receive()

    async def _refusal(self, response: HTTPResponse) -> Answer:
        """The JSON-RPC error in a response that is not a success. Anything else is raised."""
        body = await response.start()
        if response.status == 202 and self.outgoing.method == "server/discover":
            raise ProtocolError("The server took the request for a notification")
        if (answer := await self._error_in(response)) is None:
            raise await response.error()
        self._origin.tap("received", body)
        return answer

    async def _error_in(self, response: HTTPResponse) -> codec.ErrorResponse | None:
        return rpc_error(await response.start()) if response.status in (400, 404) else None


class OldTransport(ProtocolError):
    """A POST was answered with the greeting of HTTP+SSE."""
