"""Cutting a byte stream into lines, in linear time and bounded memory."""

from codecs import BOM_UTF8

MAX_MESSAGE_SIZE = 64 * 2**20
_KEPT_HEAD = 1024


class Oversized(bytes):
    """Stands in for a line past the limit, and holds its start."""


class LineSplitter:
    """Gives the same lines however the bytes are cut, without blank lines, CRs or BOMs."""

    def __init__(self, limit: int = MAX_MESSAGE_SIZE) -> None:
        self.limit = limit
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> list[bytes]:
        """Return the lines that `data` completes. Feed a newline at the end of the stream."""
        lines: list[bytes] = []
        # `in` is a memchr, far faster than `split` on the long middle of a large message.
        *complete, rest = data.split(b"\n") if b"\n" in data else (data,)
        for line in complete:
            if self._size or len(line) > self.limit:
                self._keep(line, lines)
                line = b"".join(self._parts)
                self._parts, self._size = [], 0
            if line := line.removeprefix(BOM_UTF8).strip():
                lines.append(line)
        if rest:
            self._keep(rest, lines)
        return lines

    def _keep(self, part: bytes, lines: list[bytes]) -> None:
        if self._size > self.limit:
            return
        self._size += len(part)
        # Kept apart, the pieces of a dripped line would take many times its size.
        if self._parts and len(self._parts[-1]) < _KEPT_HEAD:
            self._parts[-1] += part
        else:
            self._parts.append(part)
        if self._size > self.limit:
            head = self._parts[0][: min(_KEPT_HEAD, self.limit)]
            lines.append(Oversized(head.removeprefix(BOM_UTF8)))
            self._parts = []
