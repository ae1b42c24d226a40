"""Legacy sessions. Their calls belong to the session, so a disconnect cancels nothing."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import trio

from ... import codec, types
from ..._protocol import batches, headers
from ..._protocol.failures import busy_response, unreadable_response
from ..._protocol.revisions import REVISIONS, UNSTATED
from ..._stream.exchange import Exchange
from ..._stream.pending import Answer, Outgoing, Pending
from ...errors import OVERLOADED, DecodeError, ProtocolError, RPCError, TransportError
from ..context import CommonParams
from ..runtime import Runtime
from ..session import Session
from .replay import ReplayBudget, ResumableStream
from .settings import Settings
from .streams import EventStream
from .watcher import Watcher
from .web import EVENTS, HTTPRequest, Refusal

BatchItem = codec.Message | DecodeError


class Sessions:
    """The open sessions, the longest unused first."""

    def __init__(self, runtime: Runtime, settings: Settings, watcher: Watcher) -> None:
        self.runtime, self.settings, self.watcher = runtime, settings, watcher
        self.budget = ReplayBudget(settings.max_replay_size)
        self.open: OrderedDict[str, HTTPSession] = OrderedDict()
        self.calls = 0

    def find(self, request: HTTPRequest) -> HTTPSession:
        if self.runtime.server.stateless:
            throwaway = HTTPSession(self, request)
            version = request.headers.get(headers.VERSION, UNSTATED.version)
            throwaway.revision = REVISIONS.get(version)
            return throwaway
        if (id := request.headers.get(headers.SESSION)) is None:
            raise Refusal(400, "The Mcp-Session-Id header is missing. Send `initialize` first.")
        session = self.open.get(id)
        if session is None or session.owner != (request.user and request.user.key):
            raise Refusal(404, "The session is unknown or has ended. Send `initialize` again.")
        self.open.move_to_end(id)
        return session

    async def initialize(self, message: codec.Request, request: HTTPRequest) -> None:
        session = HTTPSession(self, request)
        stream = session.new_stream(None)
        try:
            exchange = _SessionExchange(message, request, session, stream)
            answer = await exchange.answer(session.handle)
            if exchange.error is None and not session.server.stateless:
                self._make_room()
                session.begin()
                request.response_headers.append((headers.SESSION.encode(), session.id.encode()))
        finally:
            if session.id not in self.open:
                session.close()
        stream.attach(request)
        stream.finish(answer)
        await session.respond(stream, request)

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
        #: The stream of the session's GET.
        self.standalone = EventStream(None)

    def begin(self) -> None:
        """The handshake has succeeded, and so the revision is known."""
        sessions = self._sessions
        sessions.open[self.id] = self
        self.standalone = self.new_stream(None)
        # Both tasks end when the session closes.
        sessions.watcher.nursery.start_soon(self.send_changes, self._send_change)
        sessions.watcher.nursery.start_soon(self._expire, name="trio_mcp session")

    async def _expire(self) -> None:
        timeout = self._sessions.settings.session_timeout
        try:
            with self._life:
                # Looking when the time may be up is far cheaper than a new deadline each call.
                while self.responses or trio.current_time() < self._used_at + timeout:
                    since = trio.current_time() if self.responses else self._used_at
                    await trio.sleep_until(since + timeout)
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

    def new_stream(self, request: HTTPRequest | None) -> EventStream:
        if self.server.stateless:
            return EventStream(request)
        primes = self.revision is not None and self.revision.primes_streams
        name = str(next(self.numbers))
        return ResumableStream(request, name, self._resumable, self._sessions.budget, primes)

    def post_request(
        self, message: codec.Request, params: CommonParams | None, request: HTTPRequest
    ) -> Awaitable[None]:
        stream = self.new_stream(request)
        self._start(_SessionExchange(message, request, self, stream), params, stream.finish)
        return self.respond(stream, request)

    async def post(self, items: list[BatchItem], request: HTTPRequest) -> None:
        """Take a batch, or a lone message that needs no answer."""
        asked: list[codec.Request | DecodeError] = []
        for item in items:
            if isinstance(item, codec.Notification):
                await self._take_notification(item, request)
            elif isinstance(item, codec.Response | codec.ErrorResponse):
                self.pending.finish(item.id, item)
            elif isinstance(item, DecodeError) and item.is_response:
                self.unreadable(item)
            else:
                asked.append(item)
        if not asked:
            self._used()
            return await request.respond(202)
        stream = self.new_stream(request)
        collect = batches.collector(len(asked), stream.finish)
        for item in asked:
            if isinstance(item, DecodeError):
                collect(unreadable_response(item))
            else:
                self._start(_SessionExchange(item, request, self, stream), None, collect)
        await self.respond(stream, request)

    async def get(self, request: HTTPRequest) -> None:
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
        if stream.spent and not missed:
            return await request.respond(204)  # which tells an event source not to come back
        stream.attach(request)
        await self.respond(stream, request, missed or b"")

    async def respond(self, stream: EventStream, request: HTTPRequest, missed: bytes = b"") -> None:
        """Carry the stream that is attached to a request. Meanwhile the session is in use."""
        is_get, watcher = request.method == "GET", self._sessions.watcher
        watcher.add(request, stream.ping, partial(stream.detach, request))
        self.responses += 1
        try:
            if not is_get and (answer := await stream.lone_answer(request)):
                await request.respond(200, answer)
            else:
                await stream.deliver(request, missed, endless=is_get)
        finally:
            watcher.remove(request)
            stream.detach(request)
            self.responses -= 1
            self._used()

    def unreadable(self, error: DecodeError) -> None:
        self.pending.finish(error.id, ProtocolError(f"The answer is unreadable. {error}"))

    def _used(self) -> None:
        self._used_at = trio.current_time()
        if self.server.stateless:
            self.close()  # with no way to resume or cancel, a disconnect has to end the call

    async def _take_notification(
        self, notification: codec.Notification, request: HTTPRequest
    ) -> None:
        with suppress(DecodeError):
            if notification.method == "notifications/cancelled":
                params = codec.parse(notification.params, types.CancelledNotificationParams)
                await self._cancel(params.request_id)
            self.notified(notification, request.user)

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
        sessions.watcher.nursery.start_soon(run, name="trio_mcp call")

    async def _send_change(self, data: bytes) -> None:
        # While nobody listens, changes wait in the listener, which holds each only once.
        while self.standalone.request is None and not self.standalone.done:
            await self.standalone.changed.park()
        await self.standalone.put(data)


class _SessionExchange(Exchange):
    def __init__(
        self, message: codec.Request, http: HTTPRequest, session: HTTPSession, stream: EventStream
    ) -> None:
        self.request, self.headers, self.user = message, http.headers, http.user
        self._session = session
        self._stream = stream if EVENTS in http.accepts else None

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
