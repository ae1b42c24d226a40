"""The one writer of a shared wire, so that a cancelled sender leaves no half message."""

import trio

from .wires import Tap, Wire

# Senders wait while this much is unwritten.
HIGH_WATER = 4 * 2**20
# A batch goes out at once, so that the peer can work on it while we go on.
_BATCH = 16
_HOPELESS = 4 * HIGH_WATER


class Outbox:
    def __init__(self, wire: Wire, tap: Tap | None) -> None:
        self._wire, self._tap = wire, tap
        self._queue: list[bytes] = []
        self._idle = trio.lowlevel.ParkingLot()
        self._senders = trio.lowlevel.ParkingLot()
        self._writing = False
        self._closed = False
        self._refusals = 0
        self.unwritten = 0

    def post(self, data: bytes, flush: bool = False) -> None:
        """Queue a message, past any bound. What is queued in one pass goes out in one write.

        With `flush`, nothing more is expected soon, so an idle wire is written at once.
        """
        if self._closed:
            return
        if self._tap is not None:
            self._tap("sent", data)
        queue = self._queue
        queue.append(data)
        self.unwritten += len(data)
        if self._writing:
            return
        if flush or len(queue) == _BATCH:
            self._queue = []
            if self._wire.send_nowait(queue):
                self._written(self.unwritten)
                return
            self._queue, self._writing = queue, True
        elif len(queue) > 1:
            return
        self._idle.unpark()

    def refuse(self, data: bytes) -> None:
        """Queue a refusal. A peer that floods us and reads nothing stops getting them."""
        if self._refusals < _HOPELESS:
            self._refusals += len(data)
            self.post(data)

    async def wait_for_room(self) -> None:
        while self.unwritten > HIGH_WATER and not self._closed:
            await self._senders.park()

    def close(self) -> None:
        """Take no more messages. `run` returns when the rest is written."""
        self._closed = True
        self._idle.unpark()
        self._senders.unpark_all()

    async def run(self) -> None:
        try:
            while True:
                if self._queue or self._writing:
                    messages, self._queue, self._writing = self._queue, [], True
                    size = self.unwritten
                    await self._wire.send(messages)
                    self._writing = False
                    self._written(size)
                elif self._closed:
                    return
                else:
                    await self._idle.park()
        finally:
            self.unwritten = 0  # What is left never will be written, so it must hold up no call.
            self.close()

    def _written(self, size: int) -> None:
        if self.unwritten > HIGH_WATER:
            self._senders.unpark_all()
        self.unwritten -= size
        self._refusals = 0
