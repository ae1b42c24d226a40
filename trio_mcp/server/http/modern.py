"""A modern request: it runs in the task of its HTTP request, and a disconnect cancels it."""

import trio

from ... import codec, errors
from ..._stream.exchange import Exchange, Handler
from ..session import Session
from .streams import Delivery, EventStream, Pacer
from .web import EVENTS, JSON, HTTPRequest, Refusal, Reply

_STATUS = {
    errors.METHOD_NOT_FOUND: 404,
    errors.PARSE_ERROR: 400,
    errors.INVALID_REQUEST: 400,
    errors.INVALID_PARAMS: 400,
    errors.HEADER_MISMATCH: 400,
    errors.MISSING_CAPABILITY: 400,
    errors.UNSUPPORTED_VERSION: 400,
}


class SharedSession(Session):
    is_shared = True
    anonymous_scopes = frozenset[str]()


class ModernExchange(Exchange):
    """Most calls are quick and say nothing before their answer, so they need no stream."""

    _stream: EventStream | None = None

    def __init__(self, message: codec.Request, request: HTTPRequest, reply: Reply, pacer: Pacer):
        self.request, self.headers, self.user = message, request.headers, request.user
        self._http, self._reply, self._pacer = request, reply, pacer
        self._listens = message.method == "subscriptions/listen"

    async def serve(self, handler: Handler) -> None:
        if self._listens and EVENTS not in self._http.accepts:
            raise Refusal(406, f"To listen, Accept must allow {EVENTS}.", self.request.id)
        waiting = self._pacer.add(self._watch)
        try:
            # Only a disconnect cancels a call, so the connection's scope will do for it.
            scope = None if self._listens else self._reply.scope
            answer = await (self.answer_within(scope, handler) if scope else self.answer(handler))
            waiting.discard(self._watch)
            status = 200 if self.error is None else _STATUS.get(self.error.code, 200)
            if self._stream is None and answer and JSON in self._http.accepts:
                return await self._reply.whole(status, answer)
            self._open().finish(answer, status)
            await self._delivered.wait()
        except BaseException:
            waiting.discard(self._watch)
            if self._stream is not None:
                self._reply.finished = True  # the ASGI call is over, so nothing more may be sent
                self._stream.attach(None)
            raise

    async def send(self, data: bytes) -> None:
        if self.is_over or EVENTS not in self._http.accepts:
            return await trio.lowlevel.checkpoint()
        await self._open().put(data)

    def _watch(self) -> None:
        if delivery := self._open().delivery:
            delivery.watch()

    def _open(self) -> EventStream:
        if self._stream is None:
            self._stream, self._delivered = EventStream(), trio.Event()
            delivery = Delivery(self._stream, self._http, self._reply, self._pacer, self._listens)
            self._pacer.nursery.start_soon(self._deliver, delivery)
        return self._stream

    async def _deliver(self, delivery: Delivery) -> None:
        try:
            await delivery.run()
        finally:
            self.cancel()
            self._delivered.set()
