"""A TCP stream that asks as little of the scheduler as it can."""

import socket
from contextlib import suppress

import trio
from trio.lowlevel import checkpoint, notify_closing, wait_readable, wait_writable

RECEIVE_SIZE = 2**16


class DirectStream(trio.abc.Stream):
    """Unlike Trio's own, `send_all` is no checkpoint unless it must wait, and it gives up on a
    peer that takes nothing for `write_timeout` seconds.
    """

    def __init__(self, sock: socket.socket, write_timeout: float) -> None:
        self.socket = sock
        self._write_timeout = write_timeout
        self._waits_left = 0

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        # Under load the next request is there already, and to register for it is wasted work.
        # When it is not, the failed read is, so after one of those we wait first for a while.
        eager, self._waits_left = self._waits_left <= 0, self._waits_left - 1
        while True:
            if eager:
                await checkpoint()
            else:
                await wait_readable(self.socket)
            try:
                return self.socket.recv(max_bytes or RECEIVE_SIZE)
            except BlockingIOError:
                eager, self._waits_left = False, 4
            except OSError as error:
                raise trio.BrokenResourceError from error

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        while True:
            try:
                sent = self.socket.send(data)
            except BlockingIOError:
                sent = 0
            except OSError as error:
                raise trio.BrokenResourceError from error
            if sent == len(data):
                return
            data = memoryview(data)[sent:]
            await self.wait_send_all_might_not_block()

    async def wait_send_all_might_not_block(self) -> None:
        with trio.move_on_after(self._write_timeout):
            return await wait_writable(self.socket)
        raise trio.BrokenResourceError("The peer has stopped reading.")

    def is_quiet(self) -> bool:
        """Whether the peer has neither sent anything unread nor hung up."""
        try:
            self.socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    async def aclose(self) -> None:
        """Send EOF and wait for the peer's: closing on unread input can destroy our last words."""
        with suppress(OSError, trio.BrokenResourceError), trio.move_on_after(2):
            self.socket.shutdown(socket.SHUT_WR)
            while await self.receive_some():
                pass

    def close(self) -> None:
        notify_closing(self.socket)
        self.socket.close()
