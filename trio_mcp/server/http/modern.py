"""A modern request: it runs in the task of its HTTP request, and a disconnect cancels it."""

import trio

from ... import codec, errors
from ..._stream.exchange import Exchange, Handler
from ..session import Session
from .streams import EventStream
from .watcher import Watcher
from .web import EVENTS, JSON, HTTPRequest, Refusal

_STATUS = {
    errors.METHOD_NOT_FOUND: 404,
    errors.PARSE_ERROR: 400,
    errors.INVALID_REQUEST: 400,
    errors.INVALID_PARAMS: 400,
    errors.HEADER_MISMATCH: 400,
    errors.MISSING_CAPABILITY: 400,
    errors.UNSUPPORTED_VERSION: 400,
}
_STOPPED = errors.RPCError(errors.INTERNAL_ERROR, "The call was stopped before it finished")


class SharedSession(Session):
    is_shared = True
    anonymous_scopes = frozenset[str]()


class ModernExchange(Exchange):
    """Most calls say nothing before their answer, so they need no stream and no writing task."""

    _stream: EventStream | None = None

    def __init__(self, message: codec.Request, request: HTTPRequest, watcher: Watcher) -> None:
        self.request, self.headers, self.user = message, request.headers, request.user
        self._http, self._watcher = request, watcher
        self._listens = message.method == "subscriptions/listen"

    async def serve(self, handler: Handler) -> None:
        http = self._http
        if self._listens and EVENTS not in http.accepts:
            raise Refusal(406, f"To listen, Accept must allow {EVENTS}.", self.request.id)
        self._watcher.add(http, self._ping, self._abandon)
        try:
            # A call is cancelled only when its connection has to end, so that scope will do.
            scope = None if self._listens else http.scope
            answer = await (self.answer_within(scope, handler) if scope else self.answer(handler))
            status = 200 if self.error is None else _STATUS.get(self.error.code, 200)
            if self._stream is None:
                if answer is None:  # A client that is still there has seen the server stop.
                    raise Refusal(503, _STOPPED, self.request.id)
                if JSON in http.accepts or status != 200:
                    return await http.respond(status, answer)
            self._open().finish(answer)
            await self._delivered.wait()
        finally:
            self._watcher.remove(http)
            if self._stream is not None:
                self._abandon()

    async def send(self, data: bytes) -> None:
        if self.is_over or EVENTS not in self._http.accepts:
            return await trio.lowlevel.checkpoint()
        await self._open().put(data)

    def _ping(self) -> None:
        self._open().ping()

    def _abandon(self) -> None:
        self.cancel()
        if self._stream is not None:
            self._stream.detach(self._http)

    def _open(self) -> EventStream:
        if self._stream is None:
            self._stream, self._delivered = EventStream(self._http), trio.Event()
            self._watcher.nursery.start_soon(self._deliver, self._stream)
        return self._stream

    async def _deliver(self, stream: EventStream) -> None:
        try:
            await stream.deliver(self._http, endless=self._listens)
        finally:
            self._abandon()
            self._delivered.set()
