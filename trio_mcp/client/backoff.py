"""How long to wait before opening a stream again, and when to give up."""

import math

import trio

DELAYS = (0.1, 0.5, 1, 2, 4, 8)
# The life in seconds after which a stream counts as sound.
_STEADY = 10.0


class Backoff:
    def __init__(self) -> None:
        self.failures = 0
        self._opened = math.inf

    def opened(self) -> None:
        self._opened = trio.current_time()

    def next_delay(self) -> float | None:
        """Count a failure. `None` means that there have been too many in a row."""
        if trio.current_time() - self._opened > _STEADY:
            self.failures = 0
        self._opened = math.inf
        self.failures += 1
        return DELAYS[self.failures - 1] if self.failures <= len(DELAYS) else None
