"""One life of a transport, from opening to closing, and what passes over it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import trio
from msgspec import Raw

from .. import codec
from .._concurrency import guarded, logger, open_nursery
from .._protocol.changes import Change, read_change
from .._protocol.framing import MAX_MESSAGE_SIZE
from .._protocol.revisions import LEGACY, Revision
from .._stream.pending import Answer, Outgoing, unsent
from ..errors import RPCError, TransportError
from .answers import Answers
from .backlog import Backlog
from .events import Event, History
from .options import Options
from .timers import Timers
from .transport import Headers, Opener

# Enough to drain the writer and to stop a child that ignores both EOF and SIGTERM.
_CLOSING_TIME = 20.0


class Silence(TransportError):
    """A request heard nothing for `idle_timeout` seconds."""


@dataclass(eq=False)
class Connection:
    """Its fields are the client's, and are handed on from one connection to the next.

    Once it has opened, it has a `transport`, and a `nursery` for that transport's background work.
    """

    options: Options
    answers: Answers
    ids: Iterator[int]
    events: History[Event]
    #: Hears of each change. `None` says that some may have been missed.
    on_change: Callable[[Change | None], None]
    on_end: Callable[[TransportError], None]

    def __post_init__(self) -> None:
        self.max_message_size = self.options.get("max_message_size", MAX_MESSAGE_SIZE)
        tap = self.options.get("on_wire")
        self.tap = guarded(tap, "on_wire") if tap is not None else None
        self.timers, self.backlog = Timers(), Backlog(self.options, self.warn)
        #: `None` until a handshake has settled it.
        self.revision: Revision | None = None
        #: Takes a result that reached no caller, which may stand for a call that still runs.
        self.release: Callable[[Raw | None, Headers], None] = lambda result, headers: None
        #: What this gives is equal for as long as requests are known to be made for one user.
        self.credential: Callable[[], object] = lambda: None
        #: A task that will call the transport's `watch` has been started, and has not run yet.
        self.will_watch = False
        self.failure: TransportError | None = None
        self.opened, self.ended, self.closed = trio.Event(), trio.Event(), trio.Event()
        # Cancellation notices must get out even when the cancelled scope encloses `connect`.
        self._shield = trio.CancelScope(shield=True)

    async def run(self, target: Opener) -> None:
        try:
            with self._shield:
                async with open_nursery() as self.nursery:
                    async with target.open(self) as self.transport:
                        self.opened.set()
                        try:
                            await self.ended.wait()
                        except BaseException as error:
                            self.end(error)  # first, so that the transport closes with a reason
                            raise
                    self.nursery.cancel_scope.cancel()
        except Exception as error:
            self.end(error)
        finally:
            self.opened.set()
            self.closed.set()

    def end(self, reason: BaseException) -> TransportError:
        """Close, and return the failure that requests raise, be they waiting or yet to come."""
        if self.failure is None:
            if not isinstance(failure := reason, TransportError):
                failure = TransportError(f"The connection failed: {reason!r:.300}")
                failure.__cause__ = reason
            self.failure = failure
            self._shield.relative_deadline = _CLOSING_TIME if self.opened.is_set() else 0
            self.ended.set()
            self.on_end(failure)
        return self.failure

    def warn(self, reason: str) -> None:
        logger.warning("%s", reason)
        self.events.add(Event("warning", reason))

    async def send(self, outgoing: Outgoing, idle_timeout: float | None = None) -> Raw:
        """One exchange. Returns the result, or raises the error that the server answered with."""
        if self.failure is not None:
            raise unsent(self.failure)
        logs = self.backlog.logs
        if idle_timeout is None:
            answer = await self.transport.request(outgoing)
        else:
            answer = await self._request_until_idle(outgoing, idle_timeout)
        if self.backlog.logs != logs:
            try:
                await self.backlog.catch_up()
            except BaseException:
                self.release(getattr(answer, "result", None), outgoing.headers)
                raise
        if isinstance(answer, codec.ErrorResponse):
            raise RPCError.received(answer.error.code, answer.error.message, answer.error.data)
        return answer.result  # type: ignore[no-any-return]

    async def answer(self, request: codec.Request, related: Outgoing | None) -> Any:
        """The result for a legacy server's request, which came in the course of `related`."""
        if request.method == "ping":
            return {}
        forward_to = related.forward_to if related else None
        with self.timers.paused():
            return await self.answers.to_request(request, self.revision or LEGACY, forward_to)

    def notified(self, notification: codec.Notification) -> None:
        """Take a notification that no request claims. This neither waits nor runs user code."""
        if change := read_change(notification):
            self.on_change(change)
        else:
            self.backlog.add(notification, self.nursery)

    async def _request_until_idle(self, outgoing: Outgoing, seconds: float) -> Answer:
        on_message = outgoing.on_message

        async def heard(notification: codec.Notification) -> None:
            self.timers.restart(scope, math.inf)
            if on_message is not None:
                await on_message(notification)
            self.timers.restart(scope, seconds)

        outgoing.on_message = heard
        with self.timers.limit(seconds) as scope:
            return await self.transport.request(outgoing)
        raise Silence(f"The server was silent for {seconds:g} s (idle_timeout)")
