"""The values that a subject is no longer given, because they were costly or broke the server.

Without them, a tool that sleeps for as long as it is told, or dies on every large number, would
use up the run. Limits are kept for each place in the arguments; a list's items share one.
"""

from typing import Any

from .case import Path, encode, walk
from .values import magnitude


class Limits:
    def __init__(self) -> None:
        self._caps: dict[Path, float] = {}
        self._banned: dict[Path, list[Any]] = {}

    def cap(self, path: Path, size: float) -> None:
        self._caps[_general(path)] = size

    def ban(self, path: Path, value: Any, stalls: bool) -> None:
        """Note a value that broke the server. One that `stalls` it costs more than a crash."""
        banned = self._banned.setdefault(_general(path), [])
        banned.append(value)
        # One bad value may be a hole, with more to find beyond it. Three are a wall.
        if (size := magnitude(value)) > 1 and len(banned) >= (2 if stalls else 3):
            self.cap(path, size)

    def admit(self, arguments: Any) -> bool:
        if not (self._caps or self._banned):
            return True
        # Sizes multiply, as a count of copies does with the length of what is copied.
        work, most = max(1, len(encode(arguments)) / 200), 0.0
        for path, value in walk(arguments):
            key = _general(path)
            if value in self._banned.get(key, ()):
                return False
            if cap := self._caps.get(key):
                if (size := magnitude(value)) >= cap:
                    return False
                if size > 1 and not isinstance(value, list) and len(str(value)) < 50:
                    work, most = work * size, max(most, cap)
        return not most or work < most


def _general(path: Path) -> Path:
    return tuple(0 if isinstance(key, int) else key for key in path)
