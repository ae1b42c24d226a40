"""Changes on their way to those who listen, in a server, a client or a pool."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Self

import trio

from ._protocol.changes import Change

_MAX_UNREAD = 100_000


class Listeners:
    """Who wants to hear of which change."""

    def __init__(self) -> None:
        self.by_change: dict[Change, set[Listener]] = {}

    def __len__(self) -> int:
        return len(set().union(*self.by_change.values()))

    def publish(self, change: Change, to: Change | None = None) -> None:
        """Tell those who want `to`, which is usually the change itself."""
        for listener in self.by_change.get(to or change, ()):
            listener.put(change)

    def publish_all(self) -> None:
        """For when changes may have been missed."""
        for change in self.by_change:
            self.publish(change)


class Listener:
    """An async iterator. Putting never waits, and a change that is still unread is not added again.

    Past the limit of different changes, the oldest gives way.
    """

    def __init__(self, among: Listeners | None = None, wanted: Iterable[Change] = ()) -> None:
        # A plain dict takes ever longer to find its first item.
        self.unread: OrderedDict[Change, None] = OrderedDict()
        self.wanted: set[Change] = set()
        self.closed = False
        self._by_change = {} if among is None else among.by_change
        self._readers = trio.lowlevel.ParkingLot()
        self.want(wanted)

    def want(self, changes: Iterable[Change]) -> None:
        for change in () if self.closed else changes:
            self.wanted.add(change)
            self._by_change.setdefault(change, set()).add(self)

    def drop(self, changes: Iterable[Change]) -> None:
        for change in self.wanted.intersection(changes):
            self.wanted.remove(change)
            self._by_change[change].remove(self)
            if not self._by_change[change]:
                del self._by_change[change]

    def put(self, change: Change) -> None:
        self.unread[change] = None
        if len(self.unread) > _MAX_UNREAD:
            self.unread.popitem(last=False)
        self._readers.unpark_all()

    def close(self) -> None:
        self.drop(self.wanted)
        self.closed = True
        self._readers.unpark_all()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        if self.unread or self.closed:
            await trio.lowlevel.checkpoint()
        while not self.unread:
            if self.closed:
                raise StopAsyncIteration
            await self._readers.park()
        return self.unread.popitem(last=False)[0]
