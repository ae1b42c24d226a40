"""Opening a client, in a block or in a nursery."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Unpack

import trio

from .._concurrency import open_nursery
from ..server.runtime import running
from ..server.server import Server
from .answers import Answers
from .client import Client
from .link import Link
from .options import Options, checked
from .targets import Given, InMemory
from .transport import Opener
lazy from .http import HTTP

Target = str | Opener | Server | trio.abc.Stream | trio.abc.Channel[bytes]
_FOR_A_COMMAND = "To run a program, pass Stdio(command, args)"


@asynccontextmanager
async def connect(target: Target, **options: Unpack[Options]) -> AsyncIterator[Client]:
    """Connect to a URL, an `HTTP`, a `Stdio`, a `Server`, a stream, or a channel of messages.

    The block owns the connection: on leaving it, calls still in flight are cancelled on the wire,
    a subprocess is stopped, and a stream is closed. Exceptions come out as they were raised.
    """
    if not trio.lowlevel.in_trio_task():
        raise RuntimeError("trio-mcp runs on Trio: start your program with trio.run")
    options = checked(options)
    async with AsyncExitStack() as stack:
        if isinstance(target, Server):
            target = InMemory(await stack.enter_async_context(running(target, is_shared=False)))
        opening = open_client(_opener(target), options, Answers(options))
        yield await stack.enter_async_context(opening)


@asynccontextmanager
async def open_client(target: Opener, options: Options, answers: Answers) -> AsyncIterator[Client]:
    async with open_nursery() as nursery:
        link = Link(target, nursery, options, answers)
        try:
            link.renew("Connecting", reopen=True)
            await link.ready()
            yield Client(link)
        finally:
            link.close()
            nursery.cancel_scope.cancel()


async def run_client(
    target: Target,
    *,
    task_status: trio.TaskStatus[Client] = trio.TASK_STATUS_IGNORED,
    **options: Unpack[Options],
) -> None:
    """For `nursery.start`: gives a client, which lives until its `aclose` or a cancellation."""
    async with connect(target, **options) as client:
        task_status.started(client)
        await client._link.closing.wait()


def _opener(target: Target) -> Opener:
    if isinstance(target, str):
        if not target.lower().startswith(("http://", "https://")):
            raise ValueError(f"A URL starts with http:// or https://. {_FOR_A_COMMAND}")
        return HTTP(target)
    if isinstance(target, trio.abc.Stream | trio.abc.Channel):
        return Given(target)
    if not isinstance(target, Opener) or isinstance(target, os.PathLike):  # A path has `open` too.
        raise TypeError(f"Cannot connect to a {type(target).__name__}. {_FOR_A_COMMAND}")
    return target
