"""Limits on a server's silence, which stand still while it is we who keep it waiting."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio


class Timers:
    def __init__(self) -> None:
        self._running: dict[trio.CancelScope, float] = {}
        self._pauses = 0

    @contextmanager
    def limit(self, seconds: float) -> Iterator[trio.CancelScope]:
        with trio.CancelScope() as scope:
            try:
                self.restart(scope, seconds)
                yield scope
            finally:
                del self._running[scope]

    def restart(self, scope: trio.CancelScope, seconds: float) -> None:
        self._running[scope] = seconds
        scope.relative_deadline = math.inf if self._pauses else seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For the time that a person takes to answer or to sign in."""
        self._count_pause(1)
        try:
            yield
        finally:
            self._count_pause(-1)

    def _count_pause(self, step: int) -> None:
        was_paused, self._pauses = self._pauses > 0, self._pauses + step
        if was_paused != (self._pauses > 0):
            for scope, seconds in self._running.items():
                self.restart(scope, seconds)
