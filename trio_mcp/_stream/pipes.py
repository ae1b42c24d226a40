"""Lines over file descriptors: directly where they can be polled, else through threads."""

import os
import sys
from contextlib import suppress
from functools import partial
lazy import fcntl

import trio

from .._protocol.framing import LineSplitter
from .wires import StreamWire, Wire

_PIPE_SIZE = 2**20
# Below glibc's threshold for `mmap`, which would cost every small read two more system calls.
_READ_SIZE = 120 * 1024
_LARGE = 2**15


class PipeWire(Wire):
    """For non-blocking descriptors. It saves `FdStream`'s extra scheduler pass each way."""

    def __init__(self, read_fd: int, write_fd: int, limit: int) -> None:
        self._read_fd, self._write_fd = read_fd, write_fd
        self._splitter = LineSplitter(limit)
        self._unsent = memoryview(b"")
        self._widened: set[int] = set()

    async def receive(self) -> list[bytes]:
        await trio.lowlevel.wait_readable(self._read_fd)
        try:
            data = os.read(self._read_fd, _READ_SIZE)
        except BlockingIOError:
            return []
        if lines := self._splitter.feed(data or b"\n"):
            return lines
        if len(data) >= _LARGE:
            self._widen(self._read_fd)
        if data:
            return []
        raise trio.EndOfChannel

    def send_nowait(self, messages: list[bytes]) -> bool:
        if len(messages[0]) > _PIPE_SIZE:
            # Joining would copy it. Its newline is the start of what is left to send.
            data, messages[0] = messages[0], b""
        else:
            data = b"\n".join([*messages, b""])
            messages.clear()
        try:
            sent = os.write(self._write_fd, data)
        except OSError:
            sent = 0
        if sent == len(data):
            return not messages
        self._unsent = memoryview(data)[sent:]
        return False

    async def send(self, messages: list[bytes]) -> None:
        while self._unsent or messages:
            if self._unsent:
                self._widen(self._write_fd)
                await trio.lowlevel.wait_writable(self._write_fd)
                with suppress(BlockingIOError):
                    self._unsent = self._unsent[os.write(self._write_fd, self._unsent) :]
            else:
                self.send_nowait(messages)
        self._unsent = memoryview(b"")  # Even an empty view keeps its message alive.

    def _widen(self, fd: int) -> None:
        """A pipe that has filled up once gets more room. The kernel rations it, so not before."""
        if sys.platform == "linux" and fd not in self._widened:
            self._widened.add(fd)
            with suppress(OSError):
                fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)


def threaded_wire(read_fd: int, write_fd: int, limit: int) -> Wire:
    """For a file, a terminal or a Windows pipe. A read that never returns is left behind."""
    # A thread for each direction, apart from Trio's, since tools may have taken all of those.
    limiter = trio.CapacityLimiter(2)
    in_thread = partial(trio.to_thread.run_sync, abandon_on_cancel=True, limiter=limiter)

    async def write(data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            sent = await in_thread(os.write, write_fd, rest)
            rest = rest[sent:]

    return StreamWire(partial(in_thread, os.read, read_fd, _READ_SIZE), write, limit)
