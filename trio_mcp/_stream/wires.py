"""Whole messages over Trio's streams and channels."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import trio

from .._protocol.framing import LineSplitter, oversized

Tap = Callable[[Literal["sent", "received"], bytes], object]
_Read = Callable[[], Awaitable[bytes | bytearray]]
READ_SIZE = 2**20


class Wire:
    """Both methods raise `trio.EndOfChannel`, `OSError` or a Trio resource error at the end."""

    async def receive(self) -> list[bytes]:
        raise NotImplementedError

    async def send(self, messages: list[bytes]) -> None:
        raise NotImplementedError

    def send_nowait(self, messages: list[bytes]) -> bool:
        """Send without waiting, if the wire can. After `False`, call `send` with what is left."""
        return False


class StreamWire(Wire):
    """A message is a line. `read` gives no bytes at the end."""

    def __init__(self, read: _Read, write: Callable[[bytes], Awaitable[None]], limit: int) -> None:
        self._read, self._write = read, write
        self._splitter = LineSplitter(limit)

    async def receive(self) -> list[bytes]:
        if data := await self._read():
            return self._splitter.feed(bytes(data))
        if last := self._splitter.feed(b"\n"):
            return last
        raise trio.EndOfChannel

    async def send(self, messages: list[bytes]) -> None:
        await self._write(b"\n".join([*messages, b""]))


class ChannelWire(Wire):
    def __init__(self, channel: trio.abc.Channel[bytes], limit: int) -> None:
        self._channel, self._limit = channel, limit

    async def receive(self) -> list[bytes]:
        return _within(self._limit, [await self._channel.receive()])

    async def send(self, messages: list[bytes]) -> None:
        for message in messages:
            await self._channel.send(message)


@dataclass
class MemoryWire(Wire):
    """One end of a pair within a process. It moves what is queued in one step, as a pipe does."""

    _source: trio.MemoryReceiveChannel[list[bytes]]
    _sink: trio.MemorySendChannel[list[bytes]]
    _limit: int

    @classmethod
    def pair(cls, limit: int, other_limit: int) -> tuple[MemoryWire, MemoryWire]:
        send, receive = trio.open_memory_channel[list[bytes]](1)
        send_back, receive_back = trio.open_memory_channel[list[bytes]](1)
        return cls(receive, send_back, limit), cls(receive_back, send, other_limit)

    async def receive(self) -> list[bytes]:
        return _within(self._limit, await self._source.receive())

    async def send(self, messages: list[bytes]) -> None:
        await self._sink.send(messages)

    def send_nowait(self, messages: list[bytes]) -> bool:
        try:
            self._sink.send_nowait(messages)
        except trio.WouldBlock, trio.BrokenResourceError, trio.ClosedResourceError:
            return False
        return True

    def send_eof(self) -> None:
        self._sink.close()

    async def discard(self) -> None:
        async for _ in self._source:
            pass

    def close(self) -> None:
        self._sink.close()
        self._source.close()


def _within(limit: int, messages: list[bytes]) -> list[bytes]:
    return [oversized(m, limit) if len(m) > limit else m for m in messages]


def wire_for(stream: trio.abc.Stream | trio.abc.Channel[bytes], limit: int) -> Wire:
    if isinstance(stream, trio.abc.Stream):
        return StreamWire(partial(stream.receive_some, READ_SIZE), stream.send_all, limit)
    return ChannelWire(stream, limit)
