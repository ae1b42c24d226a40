"""What the workers of one server share: records that expire, and channels."""

from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from typing import Protocol, runtime_checkable

import trio

from ..errors import TransportError


@runtime_checkable
class Store(Protocol):
    """Each method raises `TransportError`, within seconds, while the store cannot be used."""

    async def put(self, key: str, value: bytes, ttl: float) -> None: ...

    async def get(self, key: str) -> bytes | None: ...

    async def publish(self, channel: str, message: bytes) -> bool:
        """Say whether anybody was subscribed."""

    async def subscribe(
        self, channels: Sequence[str], receive: Callable[[bytes], None], ready: Callable[[], None]
    ) -> None:
        """Call `ready`, then `receive` for each message in order. Raise if any may be missed."""


class MemoryStore:
    """The default: within one process. When it is full, new records are refused."""

    def __init__(self, max_size: int = 256 * 2**20) -> None:
        self._max_size, self._size = max_size, 0
        self._records: dict[str, tuple[float, bytes]] = {}
        self._expiries: list[tuple[float, str]] = []
        self._subscriptions: list[tuple[Sequence[str], Callable[[bytes], None]]] = []

    async def put(self, key: str, value: bytes, ttl: float) -> None:
        now = await self._expire()
        size = self._size + len(value) - len(self._records.get(key, (0, b""))[1])
        if size > self._max_size:
            raise TransportError(f"The store is full (limit {self._max_size} bytes)")
        self._size, self._records[key] = size, (now + ttl, value)
        heappush(self._expiries, (now + ttl, key))

    async def get(self, key: str) -> bytes | None:
        await self._expire()
        return self._records.get(key, (0, None))[1]

    async def publish(self, channel: str, message: bytes) -> bool:
        await trio.lowlevel.checkpoint()
        receivers = [receive for channels, receive in self._subscriptions if channel in channels]
        for receive in receivers:
            receive(message)
        return bool(receivers)

    async def subscribe(
        self, channels: Sequence[str], receive: Callable[[bytes], None], ready: Callable[[], None]
    ) -> None:
        self._subscriptions.append((channels, receive))
        try:
            ready()
            await trio.sleep_forever()
        finally:
            self._subscriptions.remove((channels, receive))

    async def _expire(self) -> float:
        await trio.lowlevel.checkpoint()
        now = trio.current_time()
        while self._expiries and self._expiries[0][0] <= now:
            expiry, key = heappop(self._expiries)
            if self._records.get(key, (None,))[0] == expiry:
                self._size -= len(self._records.pop(key)[1])
        return now
