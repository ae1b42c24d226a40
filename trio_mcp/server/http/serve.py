"""Serving HTTP with the built-in runner."""

import socket
from ssl import PROTOCOL_TLS_CLIENT, SSLContext
from typing import Any

import trio

from ..._concurrency import open_nursery
from ..._httpd.runner import bind, serve
from ..._misuse import expect
from ..._protocol.hosts import is_loopback
from ...errors import TransportError
from ..runtime import running
from ..server import Server
from .access import exposed_at
from .app import HTTPApp, asgi_app

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


async def serve_http(
    server: Server,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    sock: socket.socket | None = None,
    tls: SSLContext | None = None,
    stop: trio.Event | None = None,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
    **settings: Any,
) -> None:
    """Serve Streamable HTTP. `nursery.start` returns the endpoint's URL; port 0 is any free one.

    `sock` is a listening socket to use, and close, in place of `host` and `port`. Other keywords
    go to `asgi_app`.

    Cancelling this drops every call at once. Setting `stop` ends the listening streams, gives
    calls `shutdown_timeout` seconds to finish, and then returns.
    """
    await trio.lowlevel.checkpoint()
    app = checked_app(server, tls, **settings)
    allow_anonymous = app.settings.allow_anonymous
    if sock is not None:
        if sock.family not in (socket.AF_INET, socket.AF_INET6):
            raise ValueError("`sock` must be a TCP socket. For another kind, use Hypercorn.")
        _check_exposure(server, sock.getsockname()[0], allow_anonymous)
    with sock or listen(server, host, port, allow_anonymous) as listening:
        async with running(server, is_shared=True) as runtime, open_nursery() as nursery:
            endpoint = app.start(runtime, nursery)
            async with open_nursery() as draining:
                if stop is not None:
                    draining.start_soon(endpoint.drain_on, stop)
                task_status.started(url_of(listening, tls, app.settings.path))
                await serve(app, listening, settings=app.settings, tls=tls, stop=stop)
            nursery.cancel_scope.cancel()


def checked_app(server: Server, tls: SSLContext | None = None, **settings: Any) -> HTTPApp:
    expect("tls", tls, SSLContext | None, "an ssl.SSLContext with the certificate loaded")
    if tls is not None and tls.protocol == PROTOCOL_TLS_CLIENT:
        raise ValueError("`tls` is a client's context. Make it with ssl.Purpose.CLIENT_AUTH.")
    return asgi_app(server, **settings)


def listen(server: Server, host: str, port: int, allow_anonymous: bool) -> socket.socket:
    """The socket for `server` to listen on."""
    _check_exposure(server, host, allow_anonymous)
    try:
        return bind(host, port)
    except (OSError, OverflowError) as error:
        reason = f"Cannot listen on {host}, port {port}: {error}"
        raise TransportError(reason, may_have_run=False) from None


def url_of(listening: socket.socket, tls: SSLContext | None, path: str) -> str:
    address, port = listening.getsockname()[:2]
    address = _LOOPBACK_OF.get(address, address)
    host = f"[{address}]" if ":" in address else address
    return f"{'https' if tls else 'http'}://{host}:{port}{path}"


def _check_exposure(server: Server, host: str, allow_anonymous: bool) -> None:
    if not (is_loopback(host) or server.auth is not None or allow_anonymous):
        raise ValueError(exposed_at(host))
