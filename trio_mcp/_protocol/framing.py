"""Cutting a byte stream into lines, in linear time and bounded memory."""

import io
from codecs import BOM_UTF8

MAX_MESSAGE_SIZE = 64 * 2**20
_KEPT_HEAD = 1024
_LF = ord("\n")


class Oversized(bytes):
    """Stands in for a line past the limit, and holds its start."""


def oversized(line: bytes, limit: int) -> Oversized:
    return Oversized(line[: min(_KEPT_HEAD, limit)].removeprefix(BOM_UTF8))


class LineSplitter:
    """Gives the same lines however the bytes are cut, without blank lines, CRs or BOMs."""

    def __init__(self, limit: int = MAX_MESSAGE_SIZE) -> None:
        self.limit = limit
        self._line = io.BytesIO()  # It grows in place, and gives up its bytes without a copy.
        self._size = 0

    def feed(self, data: bytes) -> list[bytes]:
        """Return the lines that `data` completes. Feed a newline at the end of the stream."""
        lines: list[bytes] = []
        start = 0
        # `find` is a memchr, many times as fast as `split` on a large message.
        while (end := data.find(_LF, start)) >= 0:
            line, start = data[start:end], end + 1
            if self._size or len(line) > self.limit:
                self._keep(line, lines)
                line = self._line.getvalue()
                self._line, self._size = io.BytesIO(), 0
            if line := line.removeprefix(BOM_UTF8).strip():
                lines.append(line)
        if start < len(data):
            self._keep(data[start:], lines)
        return lines

    def _keep(self, part: bytes, lines: list[bytes]) -> None:
        if self._size > self.limit:
            return
        self._size += len(part)
        self._line.write(part)
        if self._size > self.limit:
            lines.append(oversized(self._line.getvalue(), self.limit))
            self._line = io.BytesIO()
