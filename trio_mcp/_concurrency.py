"""Small Trio helpers that every layer uses."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

import trio

T = TypeVar("T")


@asynccontextmanager
async def open_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery that adds no exception group of its own around a lone exception."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
        return
    except BaseExceptionGroup as group:
        # Cancellation is level-triggered, so beside a real exception it can be left out.
        real = [e for e in group.exceptions if not isinstance(e, trio.Cancelled)]
        lone = [e for e in real if isinstance(e, KeyboardInterrupt)][:1] or real
        if len(lone) > 1:
            raise
        error = (lone or group.exceptions)[0]
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context


async def call_back(callback: Callable[..., Any], *args: Any) -> Any:
    """Call a user's function, which may be a plain or an async one."""
    result = callback(*args)
    return await result if inspect.isawaitable(result) else result


class MergingQueue(Generic[T]):
    """A queue in which an item that is already waiting is not added again. Putting never waits.

    Past `limit` different items, the oldest gives way.
    """

    def __init__(self, limit: int = 100_000) -> None:
        self._items: dict[T, None] = {}
        self._limit = limit
        self._readers = trio.lowlevel.ParkingLot()
        self.closed = False

    def put(self, item: T) -> None:
        self._items[item] = None
        if len(self._items) > self._limit:
            del self._items[next(iter(self._items))]
        self._readers.unpark_all()

    def close(self) -> None:
        self.closed = True
        self._readers.unpark_all()

    def __aiter__(self) -> "MergingQueue[T]":
        return self

    async def __anext__(self) -> T:
        if self._items or self.closed:
            await trio.lowlevel.checkpoint()
        while not self._items:
            if self.closed:
                raise StopAsyncIteration
            await self._readers.park()
        del self._items[item := next(iter(self._items))]
        return item
