"""The threads that plain `def` functions run in."""

from collections.abc import Awaitable, Callable
from typing import Any

import trio

MAX_THREADS = 64
# Apart from Trio's default limiter, so that stuck tools cannot starve DNS look-ups or file I/O.
_limiter = trio.lowlevel.RunVar[trio.CapacityLimiter | None]("trio_mcp threads", None)


class Threads:
    """A thread outlives a cancelled call. This counts them, so that their owner can wait."""

    def __init__(self) -> None:
        self._running: dict[Any, trio.CapacityLimiter] = {}
        self._ended = trio.lowlevel.ParkingLot()

    def run(self, function: Callable[[], Any], name: str) -> Awaitable[Any]:
        limiter: Any = self  # Trio takes any object with the two methods below.
        return trio.to_thread.run_sync(
            function, limiter=limiter, abandon_on_cancel=True, thread_name=name
        )

    async def wait_for_all(self) -> None:
        while self._running:
            await self._ended.park()

    async def acquire_on_behalf_of(self, thread: Any) -> None:
        if (limiter := _limiter.get()) is None:
            _limiter.set(limiter := trio.CapacityLimiter(MAX_THREADS))
        try:
            limiter.acquire_on_behalf_of_nowait(thread)  # which spares a scheduler pass
        except trio.WouldBlock:
            await limiter.acquire_on_behalf_of(thread)
        self._running[thread] = limiter

    def release_on_behalf_of(self, thread: Any) -> None:
        self._running.pop(thread).release_on_behalf_of(thread)
        self._ended.unpark_all()
