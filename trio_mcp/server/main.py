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
lazy from .http import serve_http


def run(
    server: Server, port: int | None, http_options: dict[str, Any], *, quiet: bool = False
) -> None:
    if port is None and http_options:
        raise TypeError(f"{', '.join(http_options)} only applies to HTTP: pass `port` too")
    if trio.lowlevel.in_trio_run():
        raise RuntimeError("Inside Trio, await serve_stdio(server) or serve_http(server) instead")

    async def serve() -> None:
        stop, url = trio.Event(), None
        async with open_nursery() as nursery:

            def end() -> None:
                # Until HTTP is served there is nothing to drain, and a lifespan may be stuck.
                (nursery.cancel_scope.cancel if url is None else stop.set)()

            if threading.current_thread() is threading.main_thread():
                await nursery.start(_on_signal, end)
            if port is None:
                await serve_stdio(server)
                return nursery.cancel_scope.cancel()
            start = partial(serve_http, server, port=port, stop=stop, **http_options)
            url = await nursery.start(start)
            if not quiet:
                announce(server, url)

    trio.run(serve)


def announce(server: Server, url: str) -> None:
    warning = " (no sign-in)" if server.auth is None else ""
    print(f"Serving {server.info.name} at {url}{warning}", file=sys.stderr, flush=True)


async def _on_signal(end: Callable[[], None], task_status: trio.TaskStatus[None]) -> None:
    """The first signal starts an orderly end. A second one has its usual effect."""
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        task_status.started()
        await anext(signals)
    end()
