"""One life of a transport, from opening to closing, and what arrives on it unasked."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import trio

from .. import codec
from .._concurrency import guarded, open_nursery
from .._protocol.changes import read_change
from .._protocol.framing import MAX_MESSAGE_SIZE
from .._protocol.revisions import LEGACY, Revision
from .._stream.pending import Outgoing
from ..errors import TransportError
from .backlog import Backlog
from .timers import Timers
from .transport import Transport

if TYPE_CHECKING:
    from .link import Link

# Enough to drain the writer and to stop a child that ignores both EOF and SIGTERM.
_CLOSING_TIME = 10.0


class Connection:
    transport: Transport
    #: For a transport's background work. It is cancelled once the transport has closed.
    nursery: trio.Nursery

    def __init__(self, link: Link) -> None:
        self._link = link
        self.max_message_size = link.options.get("max_message_size", MAX_MESSAGE_SIZE)
        tap = link.options.get("on_wire")
        self.tap = guarded(tap, "on_wire") if tap is not None else None
        self.warn = link.warn
        #: Takes a result that reached no caller, which may stand for a call that still runs.
        self.release = link.held.release
        self.timers = Timers()
        #: What this gives is equal for as long as requests are known to be made for one user.
        self.credential: Callable[[], object] = lambda: None
        #: `None` until a handshake has settled it.
        self.revision: Revision | None = None
        self.failure: TransportError | None = None
        self.opened, self.ended, self.closed = trio.Event(), trio.Event(), trio.Event()
        self.backlog = Backlog(link.options, self.warn)
        # Cancellation notices must get out even when the cancelled scope encloses `connect`.
        self._shield = trio.CancelScope(shield=True)

    async def run(self) -> None:
        try:
            with self._shield:
                async with open_nursery() as self.nursery:
                    async with self._link.target.open(self) as self.transport:
                        self.opened.set()
                        try:
                            await self.ended.wait()
                        except BaseException as error:
                            self.broke(error)  # first, so that the transport closes with a reason
                            raise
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
            self._shield.relative_deadline = _CLOSING_TIME if self.opened.is_set() else 0
            self.ended.set()
            self._link.ended(self, failure)

    def broke(self, error: BaseException) -> None:
        if not isinstance(error, TransportError):
            cause, error = error, TransportError(f"The connection failed: {error!r:.300}")
            error.__cause__ = cause
        self.end(error)

    async def answer(self, request: codec.Request, related: Outgoing | None) -> Any:
        """The result for a legacy server's request, which came in the course of `related`."""
        if request.method == "ping":
            return {}
        forward_to = related.forward_to if related else None
        with self.timers.paused():
            return await self._link.answers.to_request(request, self.revision or LEGACY, forward_to)

    def missed_changes(self) -> None:
        """Say that notifications may have been lost, so that everything counts as changed."""
        self._link.cache.clear()
        self._link.subscriptions.publish_all()

    def notified(self, notification: codec.Notification) -> None:
        """Take a notification that no request claims. This neither waits nor runs user code."""
        if change := read_change(notification):
            self._link.changed(change)
        else:
            self.backlog.add(notification, self.nursery)
