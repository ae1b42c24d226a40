"""What `connect` can connect to, apart from HTTP."""

import logging
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import trio

from .._concurrency import open_nursery
from .._misuse import expect
from .._stream.process import open_child
from .._stream.wires import MemoryWire, wire_for
from ..server.runtime import Runtime
from ..server.stdio import serve_wire
from .connection import Connection
from .transport import Transport
from .wire import open_wire

_stderr_logger = logging.getLogger("trio_mcp.stderr")


@dataclass
class Stdio:
    """A server to run as a subprocess.

    It gets `env` on top of basics such as `PATH` and `HOME`, and nothing else of ours. `stderr`
    receives its lines; by default they go to the logger "trio_mcp.stderr" at level INFO.
    """

    command: str | os.PathLike[str]
    args: Sequence[str | os.PathLike[str]] = ()
    _: KW_ONLY
    env: Mapping[str, str] | None = field(default=None, repr=False)
    cwd: str | os.PathLike[str] | None = None
    stderr: Callable[[str], object] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.args, str):
            raise TypeError("`args` is a list of arguments, not one string")
        if not all(isinstance(word, str | os.PathLike) for word in (self.command, *self.args)):
            raise TypeError("`command` and each of `args` must be a string or a path")
        for name, value in (self.env or {}).items():
            if not isinstance(value, str | os.PathLike):
                raise TypeError(f"`env` must hold strings, but {name} is a {type(value).__name__}")
        expect("stderr", self.stderr, Callable | None, "a function of one line, such as print")

    @asynccontextmanager
    async def open(self, connection: Connection) -> AsyncIterator[Transport]:
        command = [os.fspath(part) for part in (self.command, *self.args)]
        limit = connection.max_message_size
        on_stderr = self._log if self.stderr is None else self.stderr
        async with (
            open_child(command, self.env, self.cwd, on_stderr) as child,
            open_wire(child.wire(limit), connection, child.post_mortem) as transport,
            open_nursery() as nursery,
        ):

            async def notice_exit() -> None:
                # A grandchild could hold the pipe open for ever.
                await child.process.wait()
                child.kill()
                transport.peer.stop_soon()

            nursery.start_soon(notice_exit)
            yield transport
            nursery.cancel_scope.cancel()

    def _log(self, line: str) -> None:
        _stderr_logger.info("%s: %r", self.command, line)


@dataclass
class InMemory:
    """A server in this process. Messages pass through the codec, as on any other wire."""

    runtime: Runtime
    user: Any = None

    @asynccontextmanager
    async def open(self, connection: Connection) -> AsyncIterator[Transport]:
        limit = self.runtime.limits.max_message_size
        ours, theirs = MemoryWire.pair(connection.max_message_size, limit)
        stopped = trio.Event()

        async def serve() -> None:
            try:
                await serve_wire(self.runtime, theirs, self.user)
            finally:
                theirs.close()
                stopped.set()

        self.runtime.nursery.start_soon(serve)
        try:
            async with open_wire(ours, connection) as transport:
                yield transport
            ours.send_eof()
            await ours.discard()
            await stopped.wait()
        finally:
            ours.close()


@dataclass
class Given:
    """A stream or channel that is already open. It cannot be opened again."""

    stream: trio.abc.Stream | trio.abc.Channel[bytes]

    @asynccontextmanager
    async def open(self, connection: Connection) -> AsyncIterator[Transport]:
        wire = wire_for(self.stream, connection.max_message_size)
        async with self.stream, open_wire(wire, connection) as transport:
            yield transport
