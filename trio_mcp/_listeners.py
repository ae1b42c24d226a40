"""Changes on their way to those who listen, in a server, a client or a pool."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, Self
from urllib.parse import unquote

import trio

from ._protocol.changes import Change

_MAX_UNREAD = 100_000


class Listeners:
    """Who wants to hear of which change."""

    def __init__(self) -> None:
        self.by_change: dict[Change, set[Listener]] = {}
        #: By their decoded form, the wanted changes whose URIs are percent-encoded.
        self.encoded: dict[Change, set[Change]] = {}

    def __len__(self) -> int:
        return len(set().union(*self.by_change.values()))

    def publish(self, change: Change, to: Change | None = None) -> None:
        """Tell those who want `to`, which is usually the change itself."""
        for listener in self.by_change.get(to or change, ()):
            listener.put(change)

    def spellings(self, change: Change) -> set[Change]:
        """The change in each percent-encoding that a listener may have used."""
        plain = _decoded(change)
        return {change, plain, *self.encoded.get(change, ()), *self.encoded.get(plain, ())}

    def add(self, change: Change, listener: Listener) -> None:
        self.by_change.setdefault(change, set()).add(listener)
        if (plain := _decoded(change)) != change:
            self.encoded.setdefault(plain, set()).add(change)

    def remove(self, change: Change, listener: Listener) -> None:
        if _remove(self.by_change, change, listener) and (plain := _decoded(change)) != change:
            _remove(self.encoded, plain, change)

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
        self._among = Listeners() if among is None else among
        self._readers = trio.lowlevel.ParkingLot()
        self.want(wanted)

    def want(self, changes: Iterable[Change]) -> None:
        for change in () if self.closed else changes:
            self.wanted.add(change)
            self._among.add(change, self)

    def drop(self, changes: Iterable[Change]) -> None:
        for change in self.wanted.intersection(changes):
            self.wanted.remove(change)
            self._among.remove(change, self)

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


def _decoded(change: Change) -> Change:
    return Change(change.kind, unquote(change.uri)) if change.uri else change


def _remove(table: dict[Change, set[Any]], key: Change, member: object) -> bool:
    """Say whether it was the last."""
    table[key].remove(member)
    return not (table[key] or table.pop(key))
