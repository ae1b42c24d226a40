"""Logs and other notifications on their way to the user's callbacks."""

from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

import trio

from .. import codec, types
from .._concurrency import call_back, logger, raise_unless_fault
from .._stream.pending import MAX_INBOX
from ..errors import DecodeError
from .options import Options

_LOG = "notifications/message"
_in_callback = ContextVar("trio_mcp.in_callback", default=False)


class Backlog:
    """Those that no request claims are delivered in order by one task. When full, it drops."""

    def __init__(self, options: Options, warn: Callable[[str], None]) -> None:
        self._on_log, self._on_other = options.get("on_log"), options.get("on_notification")
        self._warn = warn
        #: Each stays here until it has been delivered, which sets its event.
        self.queue: deque[tuple[codec.Notification, trio.Event]] = deque()
        self._turn = trio.StrictFIFOLock()
        #: Counts log messages, so that a caller can tell whether one may have been its own.
        self.logs = 0

    def add(self, notification: codec.Notification, nursery: trio.Nursery) -> None:
        is_log = notification.method == _LOG
        if not ((is_log and self._on_log) or self._on_other) or len(self.queue) > MAX_INBOX:
            return
        self.logs += is_log
        if not self.queue:
            nursery.start_soon(self._run)
        self.queue.append((notification, trio.Event()))

    async def catch_up(self) -> None:
        """Wait until all that has come so far is delivered. A callback cannot wait for itself."""
        if self.queue and not _in_callback.get():
            _, delivered = self.queue[-1]
            await delivered.wait()

    async def deliver(self, notification: codec.Notification) -> None:
        """Hand a notification to the callback that wants it, in this task and in its turn."""
        is_log = notification.method == _LOG and self._on_log is not None
        if (callback := self._on_log if is_log else self._on_other) is None:
            return
        kind: Any = types.LoggingMessageNotificationParams if is_log else types.JSONObject
        if (params := self.parse(notification, kind)) is None:
            return
        turn = nullcontext() if _in_callback.get() else self._turn
        with _in_callback.set(True):
            async with turn:
                await call_back(callback, *([params] if is_log else [notification.method, params]))

    def parse[T](self, notification: codec.Notification, kind: type[T]) -> T | None:
        try:
            return codec.parse(notification.params, kind)
        except DecodeError as error:
            self._warn(f"Skipped a malformed {notification.method!r:.100}: {error}")
            return None

    async def _run(self) -> None:
        try:
            while self.queue:
                try:
                    await self.deliver(self.queue[0][0])
                except BaseException as error:
                    raise_unless_fault(error)
                    logger.exception("A notification callback failed")
                self.queue.popleft()[1].set()
        finally:
            while self.queue:  # The connection has closed, and nobody may be left waiting.
                self.queue.popleft()[1].set()
