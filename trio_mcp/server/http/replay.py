"""Streams that a legacy client can resume with `Last-Event-ID`."""

from collections import deque
from itertools import islice

from ..._protocol.sse import encode_event
from .streams import EventStream
from .web import HTTPRequest

_RETRY_MS = 1000
_EVENT_OVERHEAD = 512


class ReplayBudget:
    """Bounds the events that all sessions keep. The oldest of all gives way first."""

    def __init__(self, limit: int) -> None:
        self._room = limit
        self._entries: deque[tuple[ResumableStream, int]] = deque()

    def add(self, stream: ResumableStream, event: bytes) -> None:
        size = len(event) + _EVENT_OVERHEAD
        self._entries.append((stream, size))
        self._room -= size
        while self._room < 0:
            oldest, size = self._entries.popleft()
            self._room += size
            oldest.forget_one()


class ResumableStream(EventStream):
    """Numbers its events and keeps them. It is in `index` while a client has a use for its ids."""

    def __init__(
        self,
        request: HTTPRequest | None,
        name: str,
        index: dict[str, ResumableStream],
        budget: ReplayBudget,
        primes: bool,
    ) -> None:
        super().__init__(request)
        self.kept: deque[bytes] = deque()
        self._name, self._index, self._budget, self._primes = name, index, budget, primes

    def since(self, number: int) -> bytes | None:
        """The events after that one, or `None` if some are no longer kept."""
        skip = number - (self.count - len(self.kept))
        return b"".join(islice(self.kept, skip, None)) if 0 <= skip <= len(self.kept) else None

    def forget_one(self) -> None:
        if self.kept:
            self.kept.popleft()
        self._leave_if_spent()

    def _leave_if_spent(self) -> None:
        if self.spent and not self.kept:
            self._index.pop(self._name, None)

    def _encode(self, messages: list[bytes]) -> bytes:
        if not self.count:
            if self.request is None or (self.done and not messages):
                return b""  # a client that knows no id cannot resume
            if self._primes:
                messages.insert(0, b"")
        events = []
        for message in messages:
            self._index[self._name] = self
            self.count += 1
            retry = _RETRY_MS if self.count == 1 else None
            events.append(event := encode_event(message, f"{self._name}-{self.count}", retry))
            self.kept.append(event)
            self._budget.add(self, event)
        self._leave_if_spent()
        return b"".join(events)
