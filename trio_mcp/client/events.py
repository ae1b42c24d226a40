"""What happens to a connection, for those who want to know."""

from collections import deque
from typing import Literal

import trio
from msgspec import Struct

_KEPT = 1000


class Event(Struct, frozen=True):
    kind: Literal["connected", "disconnected", "warning"]
    reason: str


class Statistics(Struct, frozen=True):
    """Handshakes and listeners are not counted among the requests."""

    requests_sent: int
    requests_in_flight: int
    listeners: int
    handshakes: int
    cached_results: int


class History[T]:
    """The last thousand events. Each reader starts at the oldest, and holds nobody up."""

    def __init__(self) -> None:
        self._events: deque[T] = deque(maxlen=_KEPT)
        self._count = 0
        self._closed = False
        self._readers = trio.lowlevel.ParkingLot()

    def add(self, event: T) -> None:
        self._events.append(event)
        self._count += 1
        self._readers.unpark_all()

    def close(self) -> None:
        self._closed = True
        self._readers.unpark_all()


class Reader[T]:
    """An async iterator that ends when the history has closed and all of it is read."""

    def __init__(self, history: History[T]) -> None:
        self._history = history
        self._position = 0

    def __aiter__(self) -> Reader[T]:
        return self

    async def __anext__(self) -> T:
        history = self._history
        await trio.lowlevel.checkpoint()
        while self._position == history._count:
            if history._closed:
                raise StopAsyncIteration
            await history._readers.park()
        behind = min(history._count - self._position, len(history._events))
        self._position = history._count - behind + 1
        return history._events[-behind]
