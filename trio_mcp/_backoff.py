"""How long to wait before trying again, and when to give up."""

import math

import trio

FIRST_DELAY, LONGEST_DELAY = 0.25, 30.0


def delay_after(failures: int) -> float:
    return min(FIRST_DELAY * 2.0 ** min(failures - 1, 16), LONGEST_DELAY)


class Backoff:
    """For what should stay open. To last for `steady` seconds makes up for its failures."""

    def __init__(self, max_failures: float = 6, steady: float = 10.0) -> None:
        self._max_failures, self._steady = max_failures, steady
        self.failures = 0
        self._opened = math.inf

    def opened(self) -> None:
        self._opened = trio.current_time()

    def next_delay(self) -> float | None:
        """Count a failure. `None` means that there have been too many in a row."""
        if trio.current_time() - self._opened > self._steady:
            self.failures = 0
        self._opened = math.inf
        self.failures += 1
        return delay_after(self.failures) if self.failures <= self._max_failures else None
