"""A server as a whole program."""

import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import trio

from .._concurrency import open_nursery
from .server import Server
from .stdio import serve_stdio


def run(
    server: Server, port: int | None, http_options: dict[str, Any], *, quiet: bool = False
) -> None:
    if port is None and http_options:
        raise TypeError(f"{', '.join(http_options)} only applies to HTTP: pass `port` too")
    if trio.lowlevel.in_trio_run():
        raise RuntimeError("Inside Trio, await serve_stdio(server) or serve_http(server) instead")
    trio.run(_serve_until_signalled, server, port, http_options, quiet)


def announce(server: Server, url: str) -> None:
    warning = " (no sign-in)" if server.auth is None else ""
    print(f"Serving {server.info.name} at {url}{warning}", file=sys.stderr, flush=True)


async def _serve_until_signalled(
    server: Server, port: int | None, http_options: dict[str, Any], quiet: bool
) -> None:
    stop = trio.Event()
    async with open_nursery() as nursery:
        if threading.current_thread() is threading.main_thread():
            await nursery.start(
                _on_signal, nursery.cancel_scope.cancel if port is None else stop.set
            )
        if port is None:
            await serve_stdio(server)
            nursery.cancel_scope.cancel()
        else:
            from .http import serve_http

            serve = partial(serve_http, server, port=port, stop=stop, **http_options)
            url = await nursery.start(serve)
            if not quiet:
                announce(server, url)


async def _on_signal(end: Callable[[], None], task_status: trio.TaskStatus[None]) -> None:
    """The first signal starts an orderly end. A second one has its usual effect."""
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        task_status.started()
        await anext(signals)
    end()
