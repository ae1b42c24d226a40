"""Two-way JSON-RPC over one wire. Client and server each run one."""

from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any, Protocol

import trio

from .. import codec, types
from .._concurrency import open_nursery
from .._protocol import batches
from .._protocol.failures import unreadable_response
from .._protocol.framing import Oversized
from .._protocol.revisions import Revision
from ..errors import INVALID_REQUEST, DecodeError, MCPError, ProtocolError, TransportError
from .exchange import Exchange
from .incoming import Incoming, Respond
from .outbox import HIGH_WATER, Outbox
from .pending import Answer, Outgoing, Pending
from .wires import Tap, Wire

_WIRE_ENDED = (trio.EndOfChannel, trio.BrokenResourceError, trio.ClosedResourceError, OSError)
DRAIN_TIME = 2.0
_LAST_WORDS = 0.5


class Receiver(Protocol):
    """What a peer hands messages to. Only `handle` may run user code or wait."""

    @property
    def revision(self) -> Revision | None: ...

    async def handle(self, exchange: Exchange) -> Any: ...

    def notified(self, notification: codec.Notification) -> None: ...

    def stray(self, line: bytes, problem: DecodeError | types.Error) -> bool:
        """Hear of a bad line or an error that belongs to no request. Say whether to answer it."""


class Peer:
    def __init__(
        self,
        wire: Wire,
        receiver: Receiver,
        *,
        max_size: int,
        max_calls: int,
        tap: Tap | None = None,
    ) -> None:
        self._wire, self._receiver, self._tap = wire, receiver, tap
        self._max_size, self._max_calls = max_size, max_calls
        self._ids = count(1)
        self._reading = trio.CancelScope()
        self.outbox = Outbox(wire, tap)
        self.pending = Pending()

    async def run(self, ended: Callable[[], object], *, grace: float, paced: bool) -> None:
        """Run until the input ends or `stop` is called, then call `ended` and wind down.

        Calls then have `grace` seconds, and unwritten output `DRAIN_TIME` more. A `paced` peer
        stops reading while its output is not read; if both were, they could wait for each other.
        """
        writing = trio.CancelScope()
        async with open_nursery() as nursery:
            nursery.start_soon(self._write, writing)
            async with open_nursery() as calls:
                self.incoming = Incoming(calls, self._receiver.handle, self.outbox, self._max_calls)
                with self._reading:
                    await self._read(paced)
                self.incoming.close()
                ended()
                calls.cancel_scope.relative_deadline = grace
            self.outbox.close()
            writing.relative_deadline = DRAIN_TIME

    def stop(self) -> None:
        self._reading.cancel()

    def stop_soon(self) -> None:
        """The other side is gone, but what it wrote before may still be unread."""
        self._reading.deadline = min(self._reading.deadline, trio.current_time() + _LAST_WORDS)

    def request(self, outgoing: Outgoing) -> Awaitable[Answer]:
        if self.outbox.unwritten > HIGH_WATER:
            return self._request_later(outgoing)
        return self.pending.wait(outgoing, self._post)

    async def _request_later(self, outgoing: Outgoing) -> Answer:
        await self.outbox.wait_for_room()
        return await self.pending.wait(outgoing, self._post)

    def _post(self, data: bytes) -> None:
        self.outbox.post(data, len(self.pending.waiting) <= 1)

    async def _write(self, scope: trio.CancelScope) -> None:
        with scope:
            try:
                await self.outbox.run()
            except _WIRE_ENDED:
                self.stop_soon()

    async def _read(self, paced: bool) -> None:
        while True:
            if paced and self.outbox.unwritten > HIGH_WATER:
                await self.outbox.wait_for_room()
            try:
                lines = await self._wire.receive()
            except _WIRE_ENDED:
                return
            for line in lines:
                if self._tap is not None:
                    self._tap("received", line)
                if (error := self._accept(line, None)) and not await self._accept_batch(line):
                    self._refuse(line, error, self.outbox.refuse)
            lines, line = [], b""  # An idle connection must not hold on to a large message.

    def _accept(self, line: bytes, respond: Respond | None) -> DecodeError | None:
        if type(line) is Oversized:
            reason = f"The message is larger than the limit of {self._max_size} bytes"
            return codec.unreadable(line, f"{reason} (max_message_size)", INVALID_REQUEST)
        try:
            message = codec.decode(line)
        except DecodeError as error:
            return error
        if type(message) is codec.Request:
            self.incoming.start(_StreamExchange(message, self), respond)
            return None
        if type(message) is codec.Notification:
            self._notified(message)
        elif isinstance(message, codec.ErrorResponse) and message.id is None:
            self._receiver.stray(line, message.error)
        else:
            self.pending.finish(message.id, message)  # type: ignore[union-attr, arg-type]
        if respond is not None:
            respond(None)
        return None

    def _notified(self, notification: codec.Notification) -> None:
        try:
            if notification.method == "notifications/cancelled":
                params = codec.parse(notification.params, types.CancelledNotificationParams)
                if exchange := self.incoming.by_id.get(params.request_id):
                    return exchange.cancel()
            self._receiver.notified(notification)
        except DecodeError:
            pass  # A notification has no answer, so a malformed one is ignored.

    async def _accept_batch(self, line: bytes) -> bool:
        if not line.startswith(b"[") or type(line) is Oversized:
            return False
        # Let a handshake that came in the same read take effect first.
        for _ in range(2):
            await trio.lowlevel.checkpoint()
        lines = batches.split(line, self._receiver.revision)

        def post(responses: bytes | None) -> None:
            if responses is not None:
                self.outbox.post(responses)

        collect = batches.collector(len(lines), post)
        for item in lines:
            if (error := self._accept(item, collect)) and not self._refuse(item, error, collect):
                collect(None)
        return bool(lines)

    def _refuse(self, line: bytes, error: DecodeError, post: Callable[[bytes], None]) -> bool:
        if self.pending.find(error.id) and b'"jsonrpc"' in line and b'"method"' not in line:
            error.is_response = True  # though it has neither a result nor an error
        wants_answer = self._receiver.stray(line, error)
        if error.is_response and error.id is not None:
            self.pending.finish(error.id, ProtocolError(f"The answer is unreadable. {error}"))
        elif error.is_response and type(line) is Oversized:
            # An answer too large to show its id could be anybody's, and nobody may be left waiting.
            for outgoing in list(self.pending.calls()):
                self.give_up(outgoing, ProtocolError(f"An answer is unreadable. {error}"))
        if not wants_answer or error.is_response:
            return False
        post(unreadable_response(error))
        return True

    def give_up(self, outgoing: Outgoing, outcome: Answer | MCPError) -> None:
        """End the wait for a request that the other side may still be working on."""
        if self.pending.finish(outgoing.id, outcome):
            self.pending.withdraw(outgoing, self.outbox.post)

    def fail(self, error: TransportError) -> None:
        """Withdraw and fail our requests, now and from now on."""
        for outgoing in self.pending.waiting.values():
            self.pending.withdraw(outgoing, self.outbox.post)
        self.pending.fail(error)


class _StreamExchange(Exchange):
    def __init__(self, request: codec.Request, peer: Peer) -> None:
        self.request, self._peer = request, peer

    async def send(self, data: bytes) -> None:
        outbox = self._peer.outbox
        if outbox.unwritten > HIGH_WATER:
            await outbox.wait_for_room()
        if not self.is_over:
            outbox.post(data)
        await trio.lowlevel.checkpoint()

    async def ask(self, method: str, params: Any) -> Answer:
        return await self._peer.request(Outgoing(next(self._peer._ids), method, params))
