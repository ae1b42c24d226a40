"""Noticing that a client has gone, and keeping a quiet response alive."""

from collections.abc import Callable
from contextlib import suppress

import trio

from .web import EVENTS, HTTPRequest

Action = Callable[[], None]
_TICK = 0.005


class Watcher:
    """Watching takes a task, which costs more than most calls do.

    So only a request that lasts a tick or two gets one, and the others pay for a dict entry.
    """

    def __init__(self, nursery: trio.Nursery, ping_interval: float) -> None:
        self.nursery = nursery
        self._ping_interval = ping_interval
        self._unwatched: dict[HTTPRequest, tuple[Action, Action]] = {}
        self._ticking = False

    def add(self, request: HTTPRequest, ping: Action, gone: Action) -> None:
        """Call `ping` when a keep-alive is due, and `gone` if the client leaves or we stop."""
        self._unwatched[request] = ping, gone
        if not self._ticking:
            self._ticking = True
            self.nursery.start_soon(self._tick)

    def remove(self, request: HTTPRequest) -> None:
        """The request's ASGI call is ending."""
        request.finished = True
        self._unwatched.pop(request, None)

    async def _tick(self) -> None:
        try:
            while self._unwatched:
                seen = list(self._unwatched)
                await trio.sleep(_TICK)
                for request in seen:
                    if actions := self._unwatched.pop(request, None):
                        self.nursery.start_soon(self._watch, request, *actions)
        finally:
            self._ticking = False
            for _, gone in self._unwatched.values():
                gone()

    async def _watch(self, request: HTTPRequest, ping: Action, gone: Action) -> None:
        """Nobody has to cancel this, since the end of the response ends the wait too."""
        try:
            while not request.finished:
                # Another ASGI server may report a lost client as any exception.
                with trio.move_on_after(self._ping_interval) as quiet, suppress(Exception):
                    await request.wait_for_end()
                if request.finished or not quiet.cancelled_caught:
                    return
                if EVENTS in request.accepts:
                    ping()
        finally:
            if not request.finished:
                gone()
