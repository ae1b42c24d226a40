"""How many requests are in flight at once. Each has a socket, and a process often has 1,024."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar

import trio

from ..._concurrency import acquire
from ..._stream.pending import Answer, Outgoing

MAX_CALLS = 512
# Notifications and our answers have room of their own, so that calls cannot hold them up.
MAX_NOTICES = 128
NOTICE_TIME = 30.0

#: False wherever a callback may run. One that uses the client cannot wait for a turn, since the
#: calls that hold the turns may be waiting for that callback.
needs_turn = ContextVar("trio_mcp.needs_turn", default=True)
# These open a connection, last for ever or end a call, so they never wait for a turn.
_FREE_METHODS = ("initialize", "server/discover", "subscriptions/listen", "tasks/cancel")


class Turns:
    def __init__(self) -> None:
        self._free = trio.Semaphore(MAX_CALLS)

    async def take(
        self, send: Callable[[Outgoing], Awaitable[Answer]], outgoing: Outgoing
    ) -> Answer:
        if outgoing.method in _FREE_METHODS or not needs_turn.get():
            return await send(outgoing)
        await acquire(self._free)
        try:
            with needs_turn.set(False):
                return await send(outgoing)
        finally:
            self._free.release()
