"""Who wants to hear of which change. A listener that does not read holds each change only once."""

from collections.abc import Iterable

from .._concurrency import MergingQueue
from .._protocol.changes import Change


class Listener(MergingQueue[Change]):
    def __init__(self, index: dict[Change, set["Listener"]]) -> None:
        super().__init__()
        self._index = index
        self.wanted: set[Change] = set()

    def want(self, changes: Iterable[Change]) -> None:
        for change in () if self.closed else changes:
            self.wanted.add(change)
            self._index.setdefault(change, set()).add(self)

    def drop(self, changes: Iterable[Change]) -> None:
        for change in self.wanted.intersection(changes):
            self.wanted.remove(change)
            self._index[change].remove(self)
            if not self._index[change]:
                del self._index[change]

    def close(self) -> None:
        self.drop(self.wanted)
        super().close()


class Listeners:
    def __init__(self) -> None:
        self._index: dict[Change, set[Listener]] = {}

    def __len__(self) -> int:
        return len(set().union(*self._index.values()))

    def open(self, wanted: Iterable[Change]) -> Listener:
        listener = Listener(self._index)
        listener.want(wanted)
        return listener

    def publish(self, change: Change) -> None:
        for listener in self._index.get(change, ()):
            listener.put(change)

    def publish_all(self) -> None:
        """For when changes may have been missed."""
        for change in self._index:
            self.publish(change)
