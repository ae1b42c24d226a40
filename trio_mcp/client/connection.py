"""One life of a transport, from opening to closing, and what arrives on it unasked."""

from __future__ import annotations

import logging
from collections import deque
from typing import TYPE_CHECKING, Any

import trio

from .. import codec, types
from .._concurrency import call_back, open_nursery
from .._protocol.changes import read_change
from .._protocol.framing import MAX_MESSAGE_SIZE
from .._protocol.revisions import LEGACY, Revision
from .._stream.pending import MAX_INBOX, Outgoing
from ..errors import DecodeError, TransportError
from .timers import Timers
from .transport import Transport

if TYPE_CHECKING:
    from .link import Link

logger = logging.getLogger("trio_mcp")
# Enough to drain the writer and to stop a child that ignores both EOF and SIGTERM.
_CLOSING_TIME = 10.0


class Connection:
    transport: Transport
    #: For a transport's background work. It is cancelled once the transport has closed.
    nursery: trio.Nursery

    def __init__(self, link: Link) -> None:
        self._link = link
        self.max_message_size = link.options.get("max_message_size", MAX_MESSAGE_SIZE)
        self.tap = link.options.get("on_wire")
        self.warn = link.events.warn
        self.timers = Timers()
        #: `None` until a handshake has settled it.
        self.revision: Revision | None = None
        self.failure: TransportError | None = None
        self.opened, self.ended, self.closed = trio.Event(), trio.Event(), trio.Event()
        #: Notifications for the user's callbacks that belong to no known request.
        self.backlog: deque[codec.Notification] = deque(maxlen=MAX_INBOX)
        self._is_delivering = False
        # Cancellation notices must get out even when the cancelled scope encloses `connect`.
        self._shield = trio.CancelScope(shield=True)

    async def run(self) -> None:
        try:
            with self._shield:
                async with open_nursery() as self.nursery:
                    async with self._link.target.open(self) as self.transport:
                        self.opened.set()
                        await self.ended.wait()
                    self.nursery.cancel_scope.cancel()
        except Exception as error:
            self.broke(error)
        finally:
            self.opened.set()
            self.closed.set()

    def end(self, failure: TransportError) -> None:
        """Close the connection. Requests that are waiting, or come later, raise `failure`."""
        if self.failure is None:
            self.failure = failure
            self._shield.relative_deadline = _CLOSING_TIME
            self.ended.set()
            self._link.ended(self)

    def broke(self, error: BaseException) -> None:
        if not isinstance(error, TransportError):
            cause, error = error, TransportError(f"The connection failed: {error!r:.300}")
            error.__cause__ = cause
        self.end(error)

    async def answer(self, request: codec.Request, related: Outgoing | None) -> Any:
        """The result for a legacy server's request, which came in the course of `related`."""
        if request.method == "ping":
            return {}
        with self.timers.paused():
            result = await self._link.answers.to_request(
                request, related.forward_to if related else None
            )
        return (self.revision or LEGACY).answer(result)

    def notified(self, notification: codec.Notification) -> None:
        """Take a notification that no request claims. This neither waits nor runs user code."""
        if change := read_change(notification):
            self._link.changed(change)
        elif self._link.options.keys() & {"on_log", "on_notification"}:
            self.backlog.append(notification)
            if not self._is_delivering:
                self._is_delivering = True
                self.nursery.start_soon(self._deliver_in_background)

    async def deliver(self, notification: codec.Notification) -> None:
        """Hand a notification to the callback that wants it."""
        options = self._link.options
        is_log = notification.method == "notifications/message"
        try:
            kind = types.LoggingMessageNotificationParams if is_log else types.JSONObject
            params = codec.parse(notification.params, kind)
        except DecodeError as error:
            return self.warn(f"Skipped a malformed {notification.method!r:.100}: {error}")
        if is_log and "on_log" in options:
            await call_back(options["on_log"], params)
        elif not is_log and "on_notification" in options:
            await call_back(options["on_notification"], notification.method, params)

    async def deliver_backlog(self) -> None:
        while self.backlog:
            try:
                await self.deliver(self.backlog.popleft())
            except Exception:
                logger.exception("A notification callback failed")

    async def _deliver_in_background(self) -> None:
        await self.deliver_backlog()
        self._is_delivering = False
