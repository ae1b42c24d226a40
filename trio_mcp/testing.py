"""For testing your own server.

With `pytest_plugins = ["trio_mcp.testing"]` in `conftest.py`, a test that takes the `era` or the
`transport` fixture runs once for each.
"""

import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Literal, Unpack
lazy import secrets

import trio

from . import codec, types
from ._concurrency import open_nursery
from .auth.user import User
from .client.client import Client
from .client.connect import Target
from .client.connect import connect as _connect
from .client.options import Options
from .client.targets import InMemory
from .errors import DecodeError
from .server.runtime import running
from .server.server import Server
lazy from .auth import StaticTokens
lazy from .client.http import HTTP
lazy from .server.http import serve_http

ERAS = ("modern", "legacy")
TRANSPORTS = ("memory", "http")


class Recorder:
    """Pass one as `on_wire=` to keep each message, as plain JSON, in `sent` and `received`."""

    def __init__(self) -> None:
        self.sent: list[Any] = []
        self.received: list[Any] = []
        self._more = trio.lowlevel.ParkingLot()

    def __call__(self, direction: Literal["sent", "received"], data: bytes) -> None:
        try:
            message = codec.parse(data)
        except DecodeError:
            message = {"unreadable": bytes(data)}
        getattr(self, direction).append(message)
        self._more.unpark_all()

    def find(self, method: str) -> list[Any]:
        """The requests and notifications with this method, ours first."""
        messages = (*self.sent, *self.received)
        return [m for m in messages if isinstance(m, dict) and m.get("method") == method]

    async def wait_for(self, method: str) -> Any:
        """The first message with this method, as soon as there is one."""
        await trio.lowlevel.checkpoint()
        while not (found := self.find(method)):
            await self._more.park()
        return found[0]


@asynccontextmanager
async def connect(
    server: Server,
    *,
    transport: str = "memory",
    user: User | str | None = None,
    answers: Iterable[Any] | None = None,
    **options: Unpack[Options],
) -> AsyncIterator[Client]:
    """Like `trio_mcp.connect`, in memory or over HTTP on a loopback port.

    `user` becomes `ctx.user`, with no sign-in. `answers` are given to elicitations in turn: a
    dict for a form, a bare value for a question of one, and `None` to decline.
    """
    if transport not in TRANSPORTS:
        raise ValueError(f"`transport` must be one of {TRANSPORTS}")
    if answers is not None:
        script = iter(answers)
        options["on_elicit"] = lambda params: _answer(next(script, _NO_MORE), params)
    user = User(user) if isinstance(user, str) else user
    if user is not None and server.auth is not None:
        user = server.auth.widened(user)
    async with AsyncExitStack() as stack:
        target: Target
        if transport == "memory":
            runtime = await stack.enter_async_context(running(server, is_shared=False))
            target = InMemory(runtime, user)
        else:
            target = await stack.enter_async_context(_serving(server, user))
        yield await stack.enter_async_context(_connect(target, **options))


_NO_MORE = sentinel("_NO_MORE")


def _answer(answer: Any, params: types.ElicitRequestParams) -> Any:
    if answer is _NO_MORE:
        raise AssertionError(f"No answer is left for {params.message!r}")
    if answer is None or isinstance(answer, dict | types.ElicitResult) or params.mode == "url":
        return answer
    return dict.fromkeys((params.requested_schema or {}).get("properties", ()), answer)


@asynccontextmanager
async def _serving(server: Server, user: User | None) -> AsyncIterator[Target]:
    token, own_auth = secrets.token_urlsafe(), server.auth
    # The server outlasts a cancellation of the test's block, so that it hears the client leave.
    shield = trio.CancelScope()

    async def serve(task_status: trio.TaskStatus[str]) -> None:
        with shield:
            await serve_http(server, task_status=task_status)

    async with open_nursery() as nursery:
        # The endpoint takes its verifier when it starts, so the server is changed only till then.
        server.auth = None if user is None else StaticTokens({token: user})
        try:
            url = await nursery.start(serve)
        finally:
            server.auth = own_auth
        shield.shield = True
        try:
            yield HTTP(url, token=token)
        finally:
            shield.cancel()


if "pytest" in sys.modules:
    import pytest

    @pytest.fixture(params=ERAS)
    def era(request: pytest.FixtureRequest) -> str:
        return str(request.param)

    @pytest.fixture(params=TRANSPORTS)
    def transport(request: pytest.FixtureRequest) -> str:
        return str(request.param)
