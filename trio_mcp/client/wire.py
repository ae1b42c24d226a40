"""The transport over a wire that all requests share: stdio, a stream, or memory."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from itertools import islice
from typing import Any

import trio

from .. import codec, types
from .._concurrency import open_nursery
from .._protocol.headers import Bindings
from .._protocol.revisions import Revision
from .._stream.exchange import Exchange
from .._stream.peer import Peer
from .._stream.pending import Answer, Outgoing
from .._stream.wires import Wire
from ..errors import INVALID_REQUEST, PARSE_ERROR, DecodeError, TransportError
from .abandoned import Abandoned
from .connection import Connection
from .suspects import Suspects
from .transport import MAX_QUESTIONS, Headers

# With this many calls in flight, nobody looks whether a log can be passed on.
_FEW_CALLS = 100


class WireTransport:
    session_id = None
    probe_timeout = 2.0
    outlives_server = False

    def __init__(self, wire: Wire, connection: Connection) -> None:
        self._connection = connection
        size, tap = connection.max_message_size, connection.tap
        self.peer = Peer(wire, self, max_size=size, max_calls=MAX_QUESTIONS, tap=tap)
        self.peer.pending.on_unclaimed = lambda result: connection.release(result, {})
        self.peer.pending.on_withdrawn = self._withdrawn
        self.request = self.peer.request
        self._abandoned = Abandoned()
        self._suspects = Suspects(self.peer)

    async def notify(self, notification: codec.Notification) -> None:
        await trio.lowlevel.checkpoint()
        await self.peer.outbox.wait_for_room()
        self.post(notification, {})

    def post(self, message: codec.Request | codec.Notification, headers: Headers) -> None:
        self.peer.outbox.post(codec.encode(message))

    async def watch(self, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()  # The way is always open.

    def bindings_of(self, tool: types.Tool) -> Bindings:
        return {}

    @property
    def revision(self) -> Revision | None:
        return self._connection.revision

    async def handle(self, exchange: Exchange) -> Any:
        return await self._connection.answer(exchange.request, self._claimant())

    def notified(self, notification: codec.Notification) -> None:
        if notification.method == "notifications/message":
            self._logged(notification)
        elif not self.peer.pending.route(notification):
            self._connection.notified(notification)

    def _logged(self, log: codec.Notification) -> None:
        """A log goes with a lone call's progress, or to the backlog. None overtakes another."""
        connection, lone = self._connection, self._log_carrier()
        if lone and lone.on_message and (lone.forward_to or not connection.backlog.queue):
            return lone.deliver(log)
        oldest = next(self.peer.pending.calls(), None)
        if oldest and not (oldest.forward_to or connection.backlog.queue):
            for earlier in oldest.take_back(log.method):
                connection.notified(earlier)
        connection.notified(log)

    def stray(self, line: bytes, problem: DecodeError | types.Error) -> bool:
        if isinstance(problem, types.Error):
            self._refused(problem)
            return False
        if self.revision is None:
            self._rescue(line)
        text = line[:300].decode(errors="replace")
        if problem.id is None and not problem.is_response and b'"jsonrpc"' not in line[:300]:
            self._connection.warn(f"Skipped a line; the server logs to stdout: {text!r}")
        else:
            self._connection.warn(f"Skipped a message. {problem}: {text!r}")
        return problem.id is not None

    def _rescue(self, line: bytes) -> None:
        """A banner that lacks its newline ends up in front of the first answer."""
        with suppress(DecodeError):
            if isinstance(answer := codec.decode(line[line.find(b'{"') :]), Answer):
                self.peer.pending.finish(answer.id, answer)

    def _refused(self, error: types.Error) -> None:
        """An error without an id: the server could not read something that we sent."""
        lone, answer = self._only_request(), codec.ErrorResponse(None, error)
        if lone and lone.method == "server/discover":
            return self.peer.give_up(lone, answer)
        self._connection.warn(f"The server reports an error: {error.message!r:.300}")
        if error.code in (PARSE_ERROR, INVALID_REQUEST):
            self._suspects.add(answer, self._connection.nursery)

    def _withdrawn(self, outgoing: Outgoing) -> None:
        if not outgoing.is_subscription:
            self._suspects.withdrawn(outgoing)
            self._abandoned.add(outgoing.forward_to and outgoing.forward_to.sender)

    def _only_request(self) -> Outgoing | None:
        calls = list(islice(self.peer.pending.calls(), 2))
        return calls[0] if len(calls) == 1 else None

    def _log_carrier(self) -> Outgoing | None:
        """The call that a log goes with. Any of one sender's calls can pass it on."""
        first = next(self.peer.pending.calls(), None)
        if first is None or (ctx := first.forward_to) is None:
            return self._only_request()
        calls = list(islice(self.peer.pending.calls(), _FEW_CALLS))
        senders = {call.forward_to and call.forward_to.sender for call in calls}
        # A legacy server may log at any time, about a call of any earlier user's.
        may_be_late = ctx.user is not None and not (self.revision and self.revision.modern)
        is_doubtful = may_be_late or len(calls) == _FEW_CALLS or len(senders) > 1
        return None if is_doubtful or self._abandoned.by_other_than(ctx.sender) else first

    def _claimant(self) -> Outgoing | None:
        """The call that a legacy question belongs to, if it cannot be somebody else's."""
        lone = self._only_request()
        if lone and lone.forward_to and self._abandoned.by_other_than(lone.forward_to.sender):
            return None
        return lone


async def _closed_by_peer() -> TransportError:
    return TransportError("The server closed the connection")


@asynccontextmanager
async def open_wire(
    wire: Wire,
    connection: Connection,
    explain: Callable[[], Awaitable[TransportError]] = _closed_by_peer,
) -> AsyncIterator[WireTransport]:
    """Run a wire. When it ends, `explain` says why. On exit, what is queued is still written."""
    transport = WireTransport(wire, connection)

    async def report() -> None:
        if connection.failure is None:
            connection.end(await explain())

    async def run() -> None:
        try:
            await transport.peer.run(lambda: nursery.start_soon(report), grace=0, paced=False)
        except Exception as error:  # from a stream or channel of the user's
            connection.end(error)

    async with open_nursery() as nursery:
        nursery.start_soon(run)
        try:
            yield transport
        finally:
            transport.peer.fail(connection.failure or TransportError("The connection closed"))
            transport.peer.stop()
