"""The threads that plain `def` functions run in."""

from collections.abc import Callable
from typing import Any

import trio

from .._concurrency import acquire
from ..errors import OVERLOADED, RPCError

MAX_THREADS = 64
MAX_LEFT_BEHIND = 256


class Threads:
    """A thread outlives a cancelled call. It then gives up its turn, since it may never end.

    This counts them all, so that they stay bounded and their owner can wait.
    """

    def __init__(self) -> None:
        # Apart from Trio's default limiter, so that tools cannot starve DNS look-ups or file I/O.
        self._turns = trio.Semaphore(MAX_THREADS)
        self._running: set[object] = set()
        self._ended = trio.lowlevel.ParkingLot()

    async def run(self, function: Callable[[], Any], name: str) -> Any:
        await acquire(self._turns)
        try:
            limiter: Any = self  # Trio takes any object with the two methods below.
            return await trio.to_thread.run_sync(
                function, limiter=limiter, abandon_on_cancel=True, thread_name=name
            )
        finally:
            self._turns.release()

    async def wait_for_all(self) -> None:
        while self._running:
            await self._ended.park()

    async def acquire_on_behalf_of(self, thread: object) -> None:
        if len(self._running) >= MAX_THREADS + MAX_LEFT_BEHIND:
            message = f"Too many threads of cancelled calls still run (limit {MAX_LEFT_BEHIND})"
            raise RPCError(OVERLOADED, message)
        self._running.add(thread)

    def release_on_behalf_of(self, thread: object) -> None:
        self._running.remove(thread)
        self._ended.unpark_all()


_shared = trio.lowlevel.RunVar[Threads | None]("trio_mcp threads", None)


def shared_threads() -> Threads:
    """For calls that no server makes."""
    if (threads := _shared.get()) is None:
        _shared.set(threads := Threads())
    return threads
