"""Which calls a server could not read, when its errors name none."""

import trio

from .. import codec
from .._stream.peer import Peer
from .._stream.pending import Outgoing

# Seconds in which an answer can still show that an error without an id was about a notification.
_DOUBT_TIME = 2.0


class Suspects:
    """Any call that was in flight may be meant. They fail once no more are left than errors."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._errors = self._last_id = 0
        self._is_waiting = False

    def add(self, error: codec.ErrorResponse, nursery: trio.Nursery) -> None:
        self._errors += 1
        self._last_id = next(reversed(self._peer.pending.waiting), 0)
        self._due = trio.current_time() + _DOUBT_TIME
        if not self._is_waiting:
            self._is_waiting = True
            nursery.start_soon(self._blame, error)

    def withdrawn(self, outgoing: Outgoing) -> None:
        """It may have been the one, and then a slow call beside it is innocent."""
        if self._errors and outgoing.id <= self._last_id:
            self._errors -= 1

    async def _blame(self, error: codec.ErrorResponse) -> None:
        while self._errors:
            await trio.sleep_until(self._due)
            if self._due > trio.current_time():
                continue
            self._due += _DOUBT_TIME
            left = [call for call in self._peer.pending.calls() if call.id <= self._last_id]
            if len(left) <= self._errors:
                self._errors = 0
                for call in left:
                    self._peer.give_up(call, error)
        self._is_waiting = False
