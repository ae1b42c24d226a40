"""The person's part of a sign-in: their browser, and the loopback port that it comes back to."""

import os
import secrets
import sys
import webbrowser
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from urllib.parse import parse_qsl

import trio

from .._concurrency import open_nursery
from ..errors import AuthError
from .web import parse_url

SIGN_IN_TIMEOUT = 600
MAX_HEAD = 1 << 16

OpenURL = Callable[[str], Awaitable[str | None]]


async def open_browser(url: str) -> None:
    """Print `url` to stderr, and open it in the user's browser if this machine has one."""
    url = str(parse_url(url))
    print(f"To sign in, open this page:\n\n{url}\n", file=sys.stderr, flush=True)
    # Without a display, `webbrowser` would start a text browser over the terminal.
    desktop = sys.platform in ("darwin", "win32")
    if desktop or os.environ.keys() & {"BROWSER", "DISPLAY", "WAYLAND_DISPLAY"}:
        await trio.to_thread.run_sync(webbrowser.open, url, abandon_on_cancel=True)
    await trio.lowlevel.checkpoint()


class Callback:
    """Where the answer to one authorization request arrives. It must carry `state`."""

    def __init__(self, uri: str, listeners: list[trio.SocketListener]) -> None:
        self.uri = uri
        self.state = secrets.token_urlsafe()
        self._listeners = listeners
        self._waiting = trio.CancelScope()
        self._answer: dict[str, str] | None = None

    async def ask(self, open_url: OpenURL, url: str) -> dict[str, str]:
        """Show `url`, and return the query that the person comes back with."""
        self._waiting.relative_deadline = SIGN_IN_TIMEOUT
        with self._waiting:
            async with open_nursery() as nursery:
                if self._listeners:
                    nursery.start_soon(trio.serve_listeners, self._serve, self._listeners)
                back = await open_url(url)
                if back is not None or not self._listeners:
                    if not self._accept(back or ""):
                        raise AuthError("That URL is not the answer to this sign-in.")
                    self._waiting.cancel()
        if self._answer is None:
            raise AuthError(f"Nobody signed in within {SIGN_IN_TIMEOUT} s.")
        return self._answer

    def _accept(self, url: str) -> bool:
        query = dict(parse_qsl(url.strip().partition("#")[0].partition("?")[2], True))
        ours = secrets.compare_digest(query.get("state", "").encode(), self.state.encode())
        if ours:
            self._answer = self._answer or query
        return ours

    async def _serve(self, stream: trio.SocketStream) -> None:
        """Answer one request. Any but ours (an icon, a stale tab) is refused, and we wait on."""
        head = bytearray()
        ours = False
        with trio.move_on_after(10), suppress(trio.BrokenResourceError):
            while b"\r\n\r\n" not in head and len(head) < MAX_HEAD:
                if not (data := await stream.receive_some()):
                    return
                head += data
            ours = self._accept(head.decode("latin-1").partition(" ")[2].partition(" ")[0])
            status, text = "400 Bad Request", "This is not the answer to the current sign-in."
            if ours:
                status, text = "200 OK", "You can close this tab and return to the program."
            await stream.send_all(
                f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nCache-Control: no-store\r\n"
                f"Content-Length: {len(text)}\r\nConnection: close\r\n\r\n{text}".encode()
            )
        if ours:
            self._waiting.cancel()


@asynccontextmanager
async def open_callback(uri: str, earlier: str | None) -> AsyncIterator[Callback]:
    """Listen at `uri` if it is on loopback. Port 0 means that of `earlier`, or any free one."""
    url = parse_url(uri)
    listeners: list[trio.SocketListener] = []
    if url.scheme == "http":
        host = "127.0.0.1" if url.host == "localhost" else url.host
        port = 80 if url.port is None else url.port
        if port == 0 and earlier:
            with suppress(OSError):
                listeners = await trio.open_tcp_listeners(parse_url(earlier).port or 0, host=host)
        try:
            listeners = listeners or await trio.open_tcp_listeners(port, host=host)
        except OSError as error:
            raise AuthError(f"Cannot listen at {uri}: {error}") from None
        if port == 0:
            uri = str(url.copy_with(port=listeners[0].socket.getsockname()[1]))
    async with AsyncExitStack() as stack:
        for listener in listeners:
            stack.callback(listener.socket.close)
        yield Callback(uri, listeners)
