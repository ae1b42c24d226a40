"""A legacy session's GET stream, on which the server speaks of its own accord."""

from collections.abc import Awaitable, Callable
from copy import copy

import trio

from ...errors import HTTPError, MCPError, TransportError
from ..connection import Connection
from ..exchange import lacking
from ..transport import SessionLost
from .inbox import Inbox
from .source import EventSource, is_final
from .turns import needs_turn

# Some servers hold back the headers of a stream until its first event.
_OPENING_TIME = 2.0


class Standalone:
    """Those who watch share it, and it closes when the last one leaves.

    `check_session` raises `SessionLost` if the server no longer knows the session.
    """

    def __init__(
        self,
        source: EventSource,
        connection: Connection,
        inbox: Inbox,
        check_session: Callable[[], Awaitable[None]],
    ) -> None:
        self._source, self._connection, self._inbox = source, connection, inbox
        self._opened, self._ended = trio.Event(), trio.Event()
        self._opening_deadline = trio.current_time() + _OPENING_TIME
        self._error: MCPError | None = None
        self._watchers = 0
        self.scope = trio.CancelScope()
        connection.nursery.start_soon(self._run, check_session)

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

    async def _run(self, check_session: Callable[[], Awaitable[None]]) -> None:
        needs_turn.set(False)
        try:
            with self.scope:
                try:
                    await self._follow()
                except HTTPError as error:
                    if error.status in (400, 404):  # for a lost session, or for no such route
                        await check_session()
                    raise
        except MCPError as error:
            self._error = error
            if isinstance(error, HTTPError) and error.status in (404, 405):
                self._error = lacking(f"of sending changes: its GET gives HTTP {error.status}")
            elif not (is_final(error) or isinstance(error, SessionLost)):
                self._connection.warn(f"The server's own messages no longer arrive. {error}")
        finally:
            self.scope.cancel()
            self._opened.set()
            self._ended.set()
            await self._source.aclose()

    async def _follow(self) -> None:
        source = self._source
        try:
            await source.open()
        except TransportError as error:
            if is_final(error):
                raise
            await source.resume(error)
        self._opened.set()
        while True:
            try:
                events = await source.receive()
            except TransportError as error:
                await source.resume(error)
                if not source.parser.last_event_id:
                    self._connection.on_change(None)
                continue
            for event in events:
                if event.type == "message":
                    await self._inbox.take(event.data, None, source.headers)
