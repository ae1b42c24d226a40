"""Whose cancelled calls may still be running on a server.

On a shared wire, a log or a legacy server's question names no request. It is taken to belong to
the only call in flight, but it could also be the last word of one that was cancelled.
"""

import math

import trio

# Servers do not say when a cancelled call has stopped, so it counts as running for this long.
_SECONDS = 60.0


class Abandoned:
    def __init__(self) -> None:
        self._last_sender: object = None
        self._until = self._others_until = -math.inf

    def add(self, sender: object) -> None:
        if sender != self._last_sender:
            self._last_sender, self._others_until = sender, self._until
        self._until = trio.current_time() + _SECONDS

    def by_other_than(self, sender: object) -> bool:
        until = self._others_until if sender == self._last_sender else self._until
        return trio.current_time() < until
