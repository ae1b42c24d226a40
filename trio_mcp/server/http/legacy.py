"""Legacy sessions. Their calls belong to the session, so a disconnect cancels nothing."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import trio

from ... import codec, types
from ..._concurrency import open_nursery
from ..._protocol import batches, headers
from ..._protocol.failures import busy_response, unreadable_response
from ..._protocol.revisions import REVISIONS, UNSTATED, Revision
from ..._stream.exchange import Exchange
from ..._stream.pending import Answer, Outgoing, Pending
from ...errors import OVERLOADED, DecodeError, ProtocolError, RPCError, TransportError
from ..context import CommonParams
from ..runtime import Runtime
from ..session import Session
from .settings import Settings
from .streams import Delivery, EventStream, Pacer, ReplayBudget, ResumableStream
from .web import EVENTS, HTTPRequest, Refusal, Reply

BatchItem = codec.Message | DecodeError


class Sessions:
    """The open sessions, the longest unused first."""

    def __init__(self, runtime: Runtime, settings: Settings, pacer: Pacer) -> None:
        self.runtime, self.settings, self.pacer = runtime, settings, pacer
        self.budget = ReplayBudget(settings.max_replay_size)
        self.open: OrderedDict[str, HTTPSession] = OrderedDict()
        self.calls = 0

    def find(self, request: HTTPRequest) -> HTTPSession:
        if self.runtime.server.stateless:
            throwaway = HTTPSession(self, request)
            throwaway.revision = REVISIONS.get(
                request.headers.get(headers.VERSION, UNSTATED.version)
            )
            return throwaway
        if (id := request.headers.get(headers.SESSION)) is None:
            raise Refusal(400, "The Mcp-Session-Id header is missing. Send `initialize` first.")
        session = self.open.get(id)
        if session is None or session.owner != (request.user and request.user.key):
            raise Refusal(404, "The session is unknown or has ended. Send `initialize` again.")
        self.open.move_to_end(id)
        return session

    async def initialize(self, message: codec.Request, request: HTTPRequest, reply: Reply) -> None:
        session = HTTPSession(self, request)
        try:
            stream = session.new_stream()
            exchange = _SessionExchange(message, request, session, stream)
            answer = await exchange.answer(session.handle)
            if exchange.error is None and not session.server.stateless:
                self._make_room()
                self.open[session.id] = session
                self.pacer.nursery.start_soon(session.live, name="trio_mcp session")
                reply.headers.append((headers.SESSION.encode(), session.id.encode()))
        finally:
            if session.id not in self.open:
                session.close()
        delivery = Delivery(stream, request, reply, self.pacer)
        stream.finish(answer)
        await delivery.run()

    def _make_room(self) -> None:
        # Many clients never end their sessions, and one that is turned out can start another.
        if len(self.open) >= (limit := self.settings.max_sessions):
            idle = next((s for s in self.open.values() if not (s.responses or s.running)), None)
            if idle is None:
                error = RPCError(OVERLOADED, f"Too many sessions are in use (limit {limit})")
                raise Refusal(503, error, headers=[(b"retry-after", b"1")])
            idle.close()


class HTTPSession(Session):
    anonymous_scopes = frozenset[str]()

    def __init__(self, sessions: Sessions, request: HTTPRequest) -> None:
        super().__init__(sessions.runtime)
        self.id = sessions.runtime.worker.new_id()
        self.owner = request.user and request.user.key
        self.pending = Pending()
        self.numbers = count(1)
        self.responses = 0
        # Clients do reuse an id while its first call runs.
        self.running: dict[object, set[Exchange]] = {}
        self._sessions = sessions
        self._resumable: dict[str, ResumableStream] = {}
        self._life, self._used_at = trio.CancelScope(), trio.current_time()
        self.standalone = self.new_stream()

    async def live(self) -> None:
        timeout = self._sessions.settings.session_timeout
        try:
            with self._life:
                async with open_nursery() as nursery:
                    nursery.start_soon(self.send_changes, self._send_change)
                    # Looking when the time may be up is far cheaper than a new deadline each call.
                    while self.responses or trio.current_time() < self._used_at + timeout:
                        since = trio.current_time() if self.responses else self._used_at
                        await trio.sleep_until(since + timeout)
                    nursery.cancel_scope.cancel()
        finally:
            self.close()

    def close(self) -> None:
        super().close()
        self._sessions.open.pop(self.id, None)
        self._life.cancel()
        self.standalone.finish()
        for exchanges in self.running.values():
            for exchange in exchanges:
                exchange.cancel()
        self.pending.fail(TransportError("The session has ended"))
        for stream in self._resumable.values():
            stream.kept.clear()

    def new_stream(self) -> EventStream:
        if self.server.stateless:
            return EventStream()
        primes = self.revision is not None and self.revision.primes_streams
        name = str(next(self.numbers))
        return ResumableStream(name, self._resumable, self._sessions.budget, primes)

    def post_request(
        self,
        message: codec.Request,
        params: CommonParams | None,
        request: HTTPRequest,
        reply: Reply,
    ) -> Awaitable[None]:
        stream = self.new_stream()
        delivery = Delivery(stream, request, reply, self._sessions.pacer)
        self._start(_SessionExchange(message, request, self, stream), params, stream.finish)
        return self._in_use(delivery.run_when_needed)

    async def post(self, items: list[BatchItem], request: HTTPRequest, reply: Reply) -> None:
        """Take a batch, or a lone message that needs no answer."""
        asked = []
        for item in items:
            if isinstance(item, codec.Request) or (
                isinstance(item, DecodeError) and not item.is_response
            ):
                asked.append(item)
            else:
                await self._take(item, request)
        if not asked:
            return await self._in_use(reply.whole, 202)
        stream = self.new_stream()
        delivery = Delivery(stream, request, reply, self._sessions.pacer)
        collect = batches.collector(len(asked), stream.finish)
        for item in asked:
            if isinstance(item, DecodeError):
                collect(unreadable_response(item))
            else:
                self._start(_SessionExchange(item, request, self, stream), None, collect)
        await self._in_use(delivery.run)

    async def get(self, request: HTTPRequest, reply: Reply) -> None:
        """Resume the stream that `Last-Event-ID` names, or else open the standalone one."""
        resumed, missed = None, None
        if last_id := request.headers.get("last-event-id"):
            name, _, number = last_id.partition("-")
            resumed = self._resumable.get(name)
            if resumed is not None and number.isdecimal() and len(number) < 20:
                missed = resumed.since(int(number))
            if missed is None and resumed is not self.standalone:
                raise Refusal(400, "That stream is unknown, or its events are no longer kept.")
            if missed is None:  # any change may be among those that were lost
                for change in self.listener.wanted:
                    self.listener.put(change)
        stream = resumed or self.standalone
        if stream.done and not (missed or stream.queue or stream.answer):
            return await reply.whole(204)  # which tells an event source not to come back
        delivery = Delivery(stream, request, reply, self._sessions.pacer, endless=True)
        await self._in_use(delivery.run, missed or b"")

    def unreadable(self, error: DecodeError) -> None:
        self.pending.finish(error.id, ProtocolError(f"The answer is unreadable. {error}"))

    def initialize(self, params: types.InitializeRequestParams) -> Revision:
        revision = super().initialize(params)
        self.standalone = self.new_stream()  # now that the revision is known
        return revision

    async def _in_use(self, respond: Callable[..., Awaitable[None]], *args: object) -> None:
        self.responses += 1
        try:
            await respond(*args)
        finally:
            self.responses -= 1
            self._used_at = trio.current_time()
            if self.server.stateless:
                self.close()  # with no way to resume or cancel, a disconnect has to end the call

    async def _take(self, message: BatchItem, request: HTTPRequest) -> None:
        """Act on a message that needs no answer."""
        if isinstance(message, DecodeError):
            self.unreadable(message)
        elif isinstance(message, codec.Notification):
            with suppress(DecodeError):
                if message.method == "notifications/cancelled":
                    params = codec.parse(message.params, types.CancelledNotificationParams)
                    await self._cancel(params.request_id)
                self.notified(message, request.user)
        elif not isinstance(message, codec.Request):
            self.pending.finish(message.id, message)

    async def _cancel(self, id: types.RequestId | None) -> None:
        # The request came on another connection, which may be a few scheduler passes behind.
        for _ in range(0 if id in self.running else 8):
            await trio.lowlevel.checkpoint()
        for exchange in self.running.get(id, ()):
            exchange.cancel()

    def _start(
        self,
        exchange: Exchange,
        params: CommonParams | None,
        collect: Callable[[bytes | None], None],
    ) -> None:
        sessions, id = self._sessions, exchange.request.id
        if sessions.calls >= (limit := self.runtime.limits.max_calls):
            return collect(busy_response(id, limit))

        async def run() -> None:
            answer = None
            try:
                answer = await exchange.answer(partial(self.handle, params=params))
            finally:
                sessions.calls -= 1
                self.running[id].remove(exchange)
                if not self.running[id]:
                    del self.running[id]
                collect(answer)

        if self.closed:  # while the messages before this one were taken
            exchange.cancel()
        sessions.calls += 1
        self.running.setdefault(id, set()).add(exchange)
        sessions.pacer.nursery.start_soon(run, name="trio_mcp call")

    async def _send_change(self, data: bytes) -> None:
        # While nobody listens, changes wait in the listener, which holds each only once.
        while self.standalone.delivery is None:
            await self.standalone.wait()
        await self.standalone.put(data)


class _SessionExchange(Exchange):
    def __init__(
        self,
        message: codec.Request,
        request: HTTPRequest,
        session: HTTPSession,
        stream: EventStream,
    ) -> None:
        super().__init__(message)
        self.headers, self.user = request.headers, request.user
        self._session = session
        self._stream = stream if EVENTS in request.accepts else None

    async def send(self, data: bytes) -> None:
        if self._stream is None or self.is_over:
            return await trio.lowlevel.checkpoint()
        await self._stream.put(data)

    async def ask(self, method: str, params: Any) -> Answer:
        session = self._session
        stream = self._stream if self._stream and self._stream.reachable else session.standalone
        if not stream.reachable:
            raise TransportError("The client has no stream open to be asked on", may_have_run=False)
        outgoing = Outgoing(next(session.numbers), method, params)
        return await session.pending.wait(outgoing, stream.post)
