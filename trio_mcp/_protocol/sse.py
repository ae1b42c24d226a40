"""Server-sent events, read and written as bytes by the rules of the HTML standard."""

from codecs import BOM_UTF8
from typing import NamedTuple

from ..errors import ProtocolError
from .framing import MAX_MESSAGE_SIZE

KEEP_ALIVE = b":\n\n"
_FIELD_ROOM = len(BOM_UTF8 + b"data: ")


class ServerEvent(NamedTuple):
    """One event. `data` is empty in the event that only primes a stream with an id."""

    data: bytes
    type: str = "message"


def encode_event(data: bytes, id: str | None = None, retry: int | None = None) -> bytes:
    """An event of the default type. `retry` is in milliseconds."""
    if b"\n" in data or b"\r" in data:
        data = b"\ndata: ".join((data + b"\r\n").splitlines())
    head = b"" if id is None else b"id: %b\n" % id.encode()
    if retry is not None:
        head += b"retry: %d\n" % retry
    return b"%bdata: %b\n\n" % (head, data)


class EventParser:
    """Reads one response body, and gives the same events however the bytes are cut.

    `last_event_id` and `retry` (milliseconds) are what a reconnection needs. An event that the
    stream leaves unfinished is never given, and its id does not count.
    """

    def __init__(self, limit: int = MAX_MESSAGE_SIZE, last_event_id: str = "") -> None:
        self.limit = limit
        self.last_event_id = self._id = last_event_id
        self.retry: int | None = None
        self._line = bytearray()
        self._data = bytearray()
        self._type = b""
        self._first_line = True
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        """Return the events that `chunk` completes. Raises `ProtocolError` past the limit."""
        events: list[ServerEvent] = []
        if not chunk:
            return events
        start = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        # `in` is a memchr, far faster than splitting the long middle of a large event.
        breaks = b"\n" in chunk or b"\r" in chunk
        for piece in chunk[start:].splitlines(keepends=True) if breaks else (chunk,):
            text = piece.rstrip(b"\r\n")
            self._line += text
            self._check(len(self._line) - _FIELD_ROOM)
            if len(text) < len(piece):
                self._end_line(events)
        return events

    def _end_line(self, events: list[ServerEvent]) -> None:
        line = bytes(self._line)
        self._line.clear()
        if self._first_line:
            line, self._first_line = line.removeprefix(BOM_UTF8), False
        if not line:
            self.last_event_id = self._id
            if self._data:
                del self._data[-1]
                kind = self._type.decode(errors="replace") or "message"
                events.append(ServerEvent(bytes(self._data), kind))
                self._data.clear()
            self._type = b""
            return
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data += value
            self._check(len(self._data))
            self._data += b"\n"
        elif field == b"event":
            self._type = value
        elif field == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace")
        elif field == b"retry" and value.isdigit() and len(value) < 16:
            self.retry = int(value)

    def _check(self, size: int) -> None:
        if size > self.limit:
            raise ProtocolError(f"An event is larger than the limit of {self.limit} bytes.")
