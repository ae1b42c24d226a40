"""Messages on their way to a client.

A call posts to an `EventStream`, and a `Delivery` writes it into one HTTP response: as plain JSON
if the answer is all there is, and as events otherwise. Only the delivery writes, so a sender that
is cancelled leaves no half message.
"""

from __future__ import annotations

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import trio
from trio.lowlevel import ParkingLot

from ..._protocol.sse import KEEP_ALIVE, encode_event
from .web import EVENTS, JSON, HTTPRequest, Reply

logger = logging.getLogger("trio_mcp.http")

_HIGH_WATER = 2**16
_TICK = 0.005
_RETRY_MS = 1000
_EVENT_OVERHEAD = 512


class Pacer:
    """Calls back for what is still going on after a tick or two.

    Noticing a disconnect takes a task, which costs more than most calls do. So only a call that
    lasts gets one, and the others pay for two set operations.
    """

    def __init__(self, nursery: trio.Nursery, ping_interval: float) -> None:
        self.nursery = nursery
        self.ping_interval = ping_interval
        self._young: set[Callable[[], object]] = set()
        self._ticking = False

    def add(self, callback: Callable[[], object]) -> set[Callable[[], object]]:
        """Return the set from which to discard `callback` to call it off."""
        if not self._ticking:
            self._ticking = True
            self.nursery.start_soon(self._tick)
        self._young.add(callback)
        return self._young

    async def _tick(self) -> None:
        while self._young:
            old, self._young = self._young, set()
            await trio.sleep(_TICK)
            while old:
                old.pop()()
        self._ticking = False


class EventStream:
    """Messages for the delivery that is attached. With none attached, they are dropped."""

    delivery: Delivery | None = None
    done = False
    #: The JSON-RPC response and the status that it has as a body of its own.
    answer: bytes | None = None
    status = 200

    def __init__(self) -> None:
        self.queue: list[bytes] = []
        self._size = 0
        self._changed = ParkingLot()

    @property
    def reachable(self) -> bool:
        """Whether the client may yet get what is posted now."""
        return not self.done and self.delivery is not None

    async def put(self, message: bytes) -> None:
        """Post a message once the client has read enough of the earlier ones."""
        while self._size > _HIGH_WATER:
            await self.wait()
        self.post(message)
        await trio.lowlevel.checkpoint()

    def post(self, message: bytes) -> None:
        if not self.done:
            self.queue.append(message)
            self._size += len(message)
            self._posted()

    def finish(self, answer: bytes | None = None, status: int = 200) -> None:
        if not self.done:
            self.done, self.answer, self.status = True, answer, status
            self._posted()

    def attach(self, delivery: Delivery | None) -> None:
        """Hand the stream to a delivery, and end the one that had it."""
        if self.delivery is not None:
            self.delivery.scope.cancel()
        self.delivery = delivery
        self._posted()

    def take(self) -> bytes:
        """All that is waiting, as events."""
        messages, self.queue, self._size = self.queue, [], 0
        if self.answer is not None:
            messages.append(self.answer)
            self.answer = None
        self.wake()
        return self._encode(messages)

    def wake(self) -> None:
        if self._changed:
            self._changed.unpark_all()

    async def wait(self) -> None:
        await self._changed.park()

    def _posted(self) -> None:
        if self.delivery is None:
            self.take()
        else:
            self.wake()

    def _encode(self, messages: list[bytes]) -> bytes:
        return b"".join(map(encode_event, messages))


class ReplayBudget:
    """Bounds the events that resumable streams keep. The oldest of all gives way first."""

    def __init__(self, limit: int) -> None:
        self._room = limit
        self._entries: deque[tuple[ResumableStream, int]] = deque()

    def add(self, stream: ResumableStream, event: bytes) -> None:
        size = len(event) + _EVENT_OVERHEAD
        self._entries.append((stream, size))
        self._room -= size
        while self._room < 0:
            oldest, size = self._entries.popleft()
            self._room += size
            oldest.forget_one()


class ResumableStream(EventStream):
    """Numbers its events and keeps them. It enters `index` when a client first learns an id."""

    def __init__(
        self, name: str, index: dict[str, ResumableStream], budget: ReplayBudget, primes: bool
    ) -> None:
        super().__init__()
        self.name = name
        self.count = 0
        self.kept: deque[bytes] = deque()
        self._index, self._budget, self._primes = index, budget, primes

    @property
    def reachable(self) -> bool:
        return super().reachable or (self.count > 0 and not self.done)

    def since(self, number: int) -> bytes | None:
        """The events after that one, or `None` if some are no longer kept."""
        skip = number - (self.count - len(self.kept))
        return b"".join(islice(self.kept, skip, None)) if 0 <= skip <= len(self.kept) else None

    def forget_one(self) -> None:
        if self.kept:
            self.kept.popleft()
        self._leave_if_spent()

    def _leave_if_spent(self) -> None:
        if self.done and not (self.kept or self.queue or self.answer):
            self._index.pop(self.name, None)

    def _encode(self, messages: list[bytes]) -> bytes:
        if not self.count:
            if self.delivery is None or (self.done and not messages):
                return b""
            if self._primes:
                messages.insert(0, b"")
        events = []
        for message in messages:
            self._index[self.name] = self
            self.count += 1
            retry = _RETRY_MS if self.count == 1 else None
            events.append(event := encode_event(message, f"{self.name}-{self.count}", retry))
            self.kept.append(event)
            self._budget.add(self, event)
        self._leave_if_spent()
        return b"".join(events)


class Delivery:
    """Carries a stream in one response, until the stream ends or the client goes.

    One that is `endless` has no end of its own, so it stops when the client's credential expires.
    """

    def __init__(
        self,
        stream: EventStream,
        request: HTTPRequest,
        reply: Reply,
        pacer: Pacer,
        endless: bool = False,
    ) -> None:
        self._stream, self._request, self._reply, self._pacer = stream, request, reply, pacer
        self._watching: trio.CancelScope | None = None
        self._ping_due = False
        self.scope = trio.CancelScope()
        if endless and request.user is not None:
            left = (request.user.expires_at or math.inf) - time.time()
            self.scope.deadline = trio.current_time() + left
        stream.attach(self)

    async def run_when_needed(self) -> None:
        """Like `run`, but an answer that comes at once and alone is spared the cost of a scope."""
        stream = self._stream
        waiting = self._pacer.add(stream.wake)
        try:
            if not stream.done:
                await stream.wait()
        except BaseException:
            stream.attach(None)
            raise
        finally:
            waiting.discard(stream.wake)
        if answer := self._lone_answer():
            stream.delivery = None
            return await self._reply.whole(stream.status, answer)
        await self.run()

    async def run(self, opening: bytes | None = None) -> None:
        """`opening` is what to send at once, which makes the response a stream of events."""
        waiting = self._pacer.add(self.watch)
        try:
            try:
                with self.scope:
                    return await self._write(opening)
            finally:
                waiting.discard(self.watch)
                if self._watching is not None:
                    self._watching.cancel()
                if self._stream.delivery is self:
                    self._stream.attach(None)
            if not self._reply.finished:
                with trio.move_on_after(1):
                    await self._reply.events(b"", last=True)
        except OSError:
            pass  # the client has gone
        except Exception:  # from another ASGI server, and not worth the nursery that we share
            logger.exception("A response could not be sent")

    async def _write(self, opening: bytes | None) -> None:
        stream, reply = self._stream, self._reply
        if opening is not None:
            await reply.events(opening + stream.take() or KEEP_ALIVE)
        while stream.delivery is self:
            if not (stream.done or stream.queue or self._ping_due):
                await stream.wait()
            elif not stream.done:
                self._ping_due = False
                await reply.events(stream.take() or KEEP_ALIVE)
            elif answer := self._lone_answer():
                return await reply.whole(stream.status, answer)
            else:
                return await reply.events(stream.take(), last=True)
        await trio.sleep_forever()  # whoever took the stream over has cancelled our scope

    def _lone_answer(self) -> bytes | None:
        """The answer, if it is all that there is to send and may go as plain JSON."""
        stream = self._stream
        may_be_json = stream.status != 200 or JSON in self._request.accepts
        return (
            stream.answer if may_be_json and not (self._reply.streaming or stream.queue) else None
        )

    def watch(self) -> None:
        """From now on notice a disconnect, and keep a quiet response alive."""
        if self._watching is None:
            self._watching = trio.CancelScope()
            self._pacer.nursery.start_soon(self._watch, self._watching)

    async def _watch(self, scope: trio.CancelScope) -> None:
        with scope, suppress(Exception):
            while not scope.cancel_called:
                with trio.move_on_after(self._pacer.ping_interval):
                    await self._reply.wait_disconnected()
                    break
                self._ping_due = EVENTS in self._request.accepts
                self._stream.wake()
        if not scope.cancel_called:
            self.scope.cancel()
