"""Carrying raw bytes to a server, and everything that comes back to the judge."""

from abc import ABC, abstractmethod

import trio

from .._protocol.framing import LineSplitter
from .._stream.process import Child
from .expect import Sent
from .judge import Judge

_BLOCK = 2**16
_MAX_TRANSCRIPT = 400


class Wire(ABC):
    def __init__(self, judge: Judge, nursery: trio.Nursery, child: Child | None) -> None:
        self.judge, self.nursery, self.child = judge, nursery, child
        # (whether we sent it, the bytes, the request that they belong to), for the current case.
        self.transcript: list[tuple[bool, bytes, Sent | None]] = []
        # How the server went away, once it has.
        self.gone = ""
        # Whether it has stopped taking our bytes.
        self.blocked = False
        self._news = trio.Event()

    @abstractmethod
    async def send(self, batch: list[Sent], chunk: int, patience: float) -> None: ...

    def unheard(self) -> list[Sent]:
        """Messages for which the transport itself still owes a reaction."""
        return []

    def tidy(self) -> None:  # noqa: B027
        """Let go of whatever the last case left open."""

    def note(self, outgoing: bool, data: bytes, sent: Sent | None) -> None:
        if len(self.transcript) < _MAX_TRANSCRIPT:
            self.transcript.append((outgoing, data, sent))

    def wake(self) -> None:
        self._news.set()

    async def wait(self, deadline: float) -> None:
        """Return when anything has happened, or at the deadline."""
        self._news = trio.Event()
        with trio.CancelScope(deadline=deadline):
            await self._news.wait()

    async def lose(self, how: str) -> None:
        """Record the end of the server, with its exit code if that comes soon."""
        if self.child:
            with trio.move_on_after(1):
                how = f"exited with code {await self.child.process.wait()}"
                await trio.sleep(0.02)  # Its last words may still be in the pipe.
        self.gone = self.gone or how
        self.wake()


class StdioWire(Wire):
    def __init__(self, judge: Judge, nursery: trio.Nursery, child: Child) -> None:
        super().__init__(judge, nursery, child)
        self._stdin = child.stdin
        nursery.start_soon(self._read, child.stdout)
        # A grandchild may keep the pipe open after the server has died.
        nursery.start_soon(self._watch, child.process)

    async def _read(self, stdout: trio.abc.ReceiveStream) -> None:
        lines = LineSplitter()
        while data := await stdout.receive_some(_BLOCK):
            for line in lines.feed(bytes(data)):
                self.judge.answered = None
                self.judge.received(line)
                self.note(False, line, self.judge.answered)
            self.wake()
        await self.lose("closed its output")

    async def _watch(self, process: trio.Process) -> None:
        await process.wait()
        await self.lose("exited")

    async def send(self, batch: list[Sent], chunk: int, patience: float) -> None:
        lines = [sent.message.data + b"\n" for sent in batch]
        for line, sent in zip(lines, batch, strict=True):
            self.note(True, line, sent)
        data, size = b"".join(lines), chunk or _BLOCK
        try:
            for start in range(0, len(data), size):
                with trio.move_on_after(patience) as stuck:
                    await self._stdin.send_all(data[start : start + size])
                if stuck.cancelled_caught:
                    self.blocked = True
                    return
                if chunk:
                    await trio.sleep(0.001)  # Else the pipe would join the pieces again.
        except trio.BrokenResourceError:
            await self.lose("closed its input")
