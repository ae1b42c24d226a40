"""Serving one client over stdio, or over any stream or channel."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

import trio

from .._concurrency import open_nursery
from .._stream.peer import Peer
from .._stream.pipes import PipeWire, threaded_wire
from .._stream.wires import Wire, wire_for
from ..auth.user import User
from ..errors import TransportError
from .runtime import Runtime, running
from .server import Server
from .session import Session


async def serve_stdio(server: Server, *, portable: bool = False) -> None:
    """Serve this process's standard streams until the input ends.

    Meanwhile, what the program prints goes to stderr, and its children read nothing from stdin.
    `portable` uses threads, as Windows, files and terminals do anyway.
    """
    with _claim_stdio(server.limits.max_message_size, portable) as wire:
        async with running(server, is_shared=False) as runtime:
            await serve_wire(runtime, wire)


async def serve_stream(
    server: Server, stream: trio.abc.Stream | trio.abc.Channel[bytes], *, user: User | None = None
) -> None:
    """Serve one client over a byte stream, or a channel of whole messages, and then close it.

    `user` becomes `ctx.user`, for a stream whose other end is known.
    """
    async with stream, running(server, is_shared=False) as runtime:
        await serve_wire(runtime, wire_for(stream, server.limits.max_message_size), user)


async def serve_wire(runtime: Runtime, wire: Wire, user: User | None = None) -> None:
    limits = runtime.limits
    session = Session(runtime, user)
    peer = Peer(wire, session, max_size=limits.max_message_size, max_calls=limits.max_calls)

    async def send(data: bytes) -> None:
        await peer.outbox.wait_for_room()
        peer.outbox.post(data)

    def ended() -> None:
        session.close()
        peer.pending.fail(TransportError("The client went away"))

    try:
        async with open_nursery() as nursery:
            nursery.start_soon(session.send_changes, send)
            await peer.run(ended, grace=limits.grace, paced=True)
    finally:
        session.close()


@contextmanager
def _claim_stdio(limit: int, portable: bool) -> Iterator[Wire]:
    """Move the protocol to descriptors of its own, out of reach of `print` and of children."""
    source, sink = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout.flush()
    with ExitStack() as stack:
        # These descriptors stay open: a thread may be blocked on one, and closing would wait.
        wire = threaded_wire(source, sink, limit)
        # A terminal is shared with the shell, so it must stay blocking. A file cannot be polled.
        if sys.platform != "win32" and not portable and _is_pipe(source) and _is_pipe(sink):
            for fd in (source, sink):
                stack.callback(os.close, fd)
                stack.callback(os.set_blocking, fd, os.get_blocking(fd))
                os.set_blocking(fd, False)
            wire = PipeWire(source, sink, limit)
        try:
            with redirect_stdout(sys.stderr):
                yield wire
        finally:
            sys.stdout.flush()
            os.dup2(source, 0)
            os.dup2(sink, 1)


def _is_pipe(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
