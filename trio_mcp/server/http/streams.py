"""Messages on their way to a client, as server-sent events.

Senders only add to a queue, and one task writes it into the response. So a sender that is
cancelled leaves no half message.
"""

import logging
import time

import trio

from ..._protocol.sse import KEEP_ALIVE, encode_event
from .web import JSON, HTTPRequest

logger = logging.getLogger("trio_mcp.http")

_HIGH_WATER = 2**16


class EventStream:
    """Messages for the response to `request`. While there is none, they are dropped."""

    done = False
    #: How many events have been given an id.
    count = 0
    _answer: bytes | None = None
    _delivering: trio.CancelScope | None = None

    def __init__(self, request: HTTPRequest | None) -> None:
        self.request = request
        self.changed = trio.lowlevel.ParkingLot()
        self._queue: list[bytes] = []
        self._size = 0

    @property
    def reachable(self) -> bool:
        """Whether the client may yet get what is posted now, if need be by resuming."""
        return not self.done and (self.request is not None or self.count > 0)

    @property
    def spent(self) -> bool:
        return self.done and not (self._queue or self._answer)

    async def put(self, message: bytes) -> None:
        """Post a message once the client has read enough of the earlier ones."""
        while self._size > _HIGH_WATER:
            await self.changed.park()
        self.post(message)
        await trio.lowlevel.checkpoint()

    def post(self, message: bytes) -> None:
        if not self.done:
            self._queue.append(message)
            self._size += len(message)
            self._wake()

    def ping(self) -> None:
        """Have something written, if only a comment."""
        self.post(b"")

    def finish(self, answer: bytes | None = None) -> None:
        if not self.done:
            self.done, self._answer = True, answer
            self._wake()

    def attach(self, request: HTTPRequest | None) -> None:
        """Hand the stream to another response, and end the one that had it."""
        if self._delivering is not None:
            self._delivering.cancel()
        self.request = request
        self._wake()

    def detach(self, request: HTTPRequest) -> None:
        if self.request is request:
            self.attach(None)

    async def lone_answer(self, request: HTTPRequest) -> bytes | None:
        """Wait for what comes first, and take it if it is the answer and may go as plain JSON."""
        if self.request is request and not (self.done or self._queue):
            await self.changed.park()
        if self._answer is None or self._queue or JSON not in request.accepts:
            return None
        self.request = None
        return self._answer

    async def deliver(self, request: HTTPRequest, missed: bytes = b"", *, endless: bool) -> None:
        """Write `missed` and then the stream, until that is done or `request` has lost it.

        An `endless` stream has no end of its own, so it stops when the credential expires.
        """
        self._delivering = trio.CancelScope()
        if endless and request.user and request.user.expires_at:
            self._delivering.deadline = trio.current_time() + request.user.expires_at - time.time()
        try:
            with self._delivering:
                while self.request is request:
                    data, missed = missed + self._take(), b""
                    if self.done:
                        return await request.send_events(data, last=True)
                    await request.send_events(data or KEEP_ALIVE)
                    while not (self.done or self._queue):
                        await self.changed.park()
            self.detach(request)
            if not request.finished:
                with trio.move_on_after(1):
                    await request.send_events(b"", last=True)
        except OSError:
            pass  # the client has gone
        except Exception:  # from another ASGI server, and not worth the nursery that we share
            logger.exception("A response could not be sent")

    def _wake(self) -> None:
        if self.request is None:
            self._take()
        elif self.changed:
            self.changed.unpark_all()

    def _take(self) -> bytes:
        """All that is waiting, as events."""
        messages = [message for message in (*self._queue, self._answer) if message]
        self._queue, self._size, self._answer = [], 0, None
        if self.changed:
            self.changed.unpark_all()
        return self._encode(messages)

    def _encode(self, messages: list[bytes]) -> bytes:
        return b"".join(map(encode_event, messages))
