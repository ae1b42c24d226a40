"""Accepting connections, holding them to their limits, and shutting down."""

import errno
import socket
from contextlib import suppress
from ssl import SSLContext
from typing import Any

import trio

from .._concurrency import open_nursery
from .asgi import App
from .connection import Connection, Shared, logger
from .messages import refusal
from .settings import RunnerSettings

_BACKLOG = 4096
_EXHAUSTED = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS}
_NOT_A_LISTENER = {errno.EBADF, errno.EINVAL, errno.ENOTSOCK}


def bind(host: str, port: int) -> socket.socket:
    """A listening socket. Port 0 is any free one, and the host `::` takes IPv4 as well."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server(
        (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
    )


async def serve(
    app: App,
    listening: socket.socket,
    *,
    settings: RunnerSettings | None = None,
    tls: SSLContext | None = None,
    stop: trio.Event | None = None,
) -> None:
    """Serve `app` on a listening socket, which other processes may share, and then close it.

    Once `stop` is set, running requests get `shutdown_timeout` to finish, and this returns.
    Cancelling it drops every connection at once.
    """
    shared = Shared(app, settings or RunnerSettings(), tls)
    async with open_nursery() as connections:
        with listening:
            async with open_nursery() as chores:
                chores.start_soon(_accept, listening, connections, shared)
                chores.start_soon(_enforce_deadlines, shared)
                await (trio.Event() if stop is None else stop).wait()
                chores.cancel_scope.cancel()
        shared.stopping = True
        for connection in shared.waiting:
            if not connection.busy:
                connection.scope.cancel()
        connections.cancel_scope.relative_deadline = shared.settings.shutdown_timeout


async def _accept(listening: socket.socket, nursery: trio.Nursery, shared: Shared) -> None:
    listening.setblocking(False)
    while True:
        await trio.lowlevel.wait_readable(listening)
        try:
            for _ in range(64):  # on a busy server each scheduler pass is long
                _admit(*listening.accept(), nursery, shared)
        except OSError as error:
            if error.errno in _NOT_A_LISTENER:
                raise
            # Any other error is that of one connection, or says that the queue is empty.
            if error.errno in _EXHAUSTED and not _drop_longest_waiting(shared):
                logger.warning("Cannot accept a connection: %s", error)
                await trio.sleep(0.5)


def _admit(sock: socket.socket, peer: Any, nursery: trio.Nursery, shared: Shared) -> None:
    if len(shared.held) < shared.settings.max_connections or _drop_longest_waiting(shared):
        return nursery.start_soon(Connection(sock, peer, shared).run)
    with sock, suppress(OSError):
        if not shared.tls:
            sock.send(refusal(503, "The server is at its limit of connections."))


def _drop_longest_waiting(shared: Shared) -> bool:
    for connection in shared.waiting:
        del shared.waiting[connection]
        shared.held.discard(connection)
        connection.scope.cancel()
        return True
    return False


async def _enforce_deadlines(shared: Shared) -> None:
    while True:
        await trio.sleep(min(1, shared.settings.read_timeout / 2))
        now = trio.current_time()
        for connection, deadline in shared.waiting.items():
            if deadline <= now:
                connection.scope.cancel()
