"""The server's process, ended quickly: a run may start hundreds."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from .._stream.process import Child, open_child
from ..errors import TransportError
from .target import CannotRun, Target

_GRACE = 0.1


@asynccontextmanager
async def spawn(target: Target) -> AsyncIterator[Child]:
    try:
        async with open_child(target.command, target.env, target.cwd, lambda line: None) as child:
            try:
                yield child
            finally:
                # A launcher such as `docker run` passes these on, which it cannot do with a kill.
                with trio.move_on_after(_GRACE, shield=True):
                    await child.stdin.aclose()
                    child.kill(force=False)
                    await child.process.wait()
                child.kill()
    except TransportError as error:
        raise CannotRun(str(error)) from None
