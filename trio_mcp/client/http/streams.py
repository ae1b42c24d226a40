"""Event streams that go on after their response has ended, which only the legacy era has."""

from collections.abc import Awaitable, Callable
from copy import copy

import trio

from ..._protocol.sse import Event, EventParser
from ...errors import HTTPError, MCPError, TransportError
from ..connection import Connection
from ..transport import SessionLost
from .endpoint import Endpoint, Headers
from .reply import EVENTS, Reply

# The pauses before each new try, and the life in seconds after which a stream counts as sound.
_DELAYS = (0.1, 0.5, 1, 2, 4, 8)
_STEADY = 10.0
# Some servers hold back the headers of a stream until its first event.
_OPENING_TIME = 2.0


def _is_final(error: MCPError) -> bool:
    """409 is not: it says that the server has yet to notice the end of the last response."""
    return isinstance(error, HTTPError) and not error.retryable and error.status != 409


class Stream:
    """The events of one stream, over as many responses as it takes. It must be closed."""

    def __init__(self, endpoint: Endpoint, headers: Headers, limit: int, reply: Reply | None):
        self._endpoint, self._headers, self.reply = endpoint, headers, reply
        self.parser = EventParser(limit)
        self._retry: float | None = None
        self._failures = 0
        self._opened = trio.current_time()

    async def open(self) -> Reply:
        last = self.parser.last_event_id
        self.parser = EventParser(self.parser.limit, last)
        headers = self._headers | {"last-event-id": last} if last else self._headers
        self.reply = reply = await self._endpoint.send("GET", headers)
        self._opened = trio.current_time()
        if reply.status != 200 or reply.type != EVENTS:
            raise await reply.error()
        return reply

    async def receive(self) -> list[Event]:
        """The next events. When the response ends, this raises `TransportError`."""
        assert self.reply is not None
        try:
            if events := await self.reply.events(self.parser):
                self._failures = 0
                return events
        finally:
            if trio.current_time() - self._opened > _STEADY:
                self._failures = 0
        if (self.parser.retry or 0) >= 1000 * _DELAYS[0]:
            self._failures = 0  # The server has chosen to be polled.
        raise TransportError("The server ended the stream without an answer")

    async def resume(self, error: TransportError) -> None:
        """Open the stream again after `error`, or raise why that cannot be done."""
        while True:
            await self.aclose()
            if self.parser.retry is not None:
                self._retry = self.parser.retry / 1000
            if self._failures == len(_DELAYS):
                raise TransportError(f"The stream broke {self._failures + 1} times: {error}")
            delay = _DELAYS[self._failures]
            if self._retry is not None:
                delay = max(self._retry, delay if self._failures else 0)
            self._failures += 1
            await trio.sleep(delay)
            try:
                await self.open()
                return
            except TransportError as failure:
                if _is_final(failure):
                    raise
                error = failure

    async def aclose(self) -> None:
        reply, self.reply = self.reply, None
        if reply is not None:
            await reply.aclose()


class Standalone:
    """A session's GET stream. Those who watch share it, and it closes when the last one leaves."""

    def __init__(
        self, stream: Stream, connection: Connection, take: Callable[[Event], Awaitable[object]]
    ) -> None:
        self._stream, self._connection, self._take = stream, connection, take
        self._opened, self._ended = trio.Event(), trio.Event()
        self._opening_deadline = trio.current_time() + _OPENING_TIME
        self._error: MCPError | None = None
        self._watchers = 0
        self.scope = trio.CancelScope()
        connection.nursery.start_soon(self._run)

    async def wait_until_open(self) -> None:
        if not self._opened.is_set():
            with trio.move_on_at(self._opening_deadline):
                await self._opened.wait()

    async def watch(self, task_status: trio.TaskStatus[None]) -> None:
        self._watchers += 1
        try:
            await self.wait_until_open()
            if not self._ended.is_set():
                task_status.started()
                await self._ended.wait()
            raise copy(self._error or self._connection.failure or SessionLost("The session ended"))
        finally:
            self._watchers -= 1
            if not self._watchers:
                self.scope.cancel()

    async def _run(self) -> None:
        try:
            with self.scope:
                await self._follow()
        except MCPError as error:
            self._error = error
            if not _is_final(error):
                self._connection.warn(f"The server's own messages no longer arrive. {error}")
        finally:
            self.scope.cancel()
            self._opened.set()
            self._ended.set()
            await self._stream.aclose()

    async def _follow(self) -> None:
        stream = self._stream
        try:
            await stream.open()
        except TransportError as error:
            if _is_final(error):
                raise
            await stream.resume(error)
        self._opened.set()
        while True:
            try:
                events = await stream.receive()
            except TransportError as error:
                await stream.resume(error)
                if not stream.parser.last_event_id:
                    self._connection.missed_changes()
                continue
            for event in events:
                await self._take(event)
