"""Starting the server, and opening sessions on it.

A stdio server gets a process for each session. An HTTP server that is ours to start keeps running
from one session to the next, until one leaves it broken or `stop` is called.
"""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import trio

from .._concurrency import open_nursery
from .._stream.process import Child
from .case import Case
from .catalog import Catalog
from .child import spawn
from .http import HTTPWire, connect
from .judge import Judge
from .review import Invariant
from .session import Session
from .target import CannotRun, Target
from .wire import StdioWire, Wire

_STARTUP_TIMEOUT = 30


@dataclass
class Launcher:
    target: Target
    nursery: trio.Nursery
    invariants: Sequence[Invariant] = ()
    tally: Counter[str] = field(default_factory=Counter)
    # Seconds from launch to the first answer, once that has been seen.
    start_cost: float = 0
    _running: tuple[Child, trio.Event, trio.Event] | None = None
    _has_started: bool = False

    async def stop(self) -> None:
        """End the HTTP server, if it is ours."""
        if self._running:
            (_, stop, stopped), self._running = self._running, None
            stop.set()
            await stopped.wait()

    async def _serve(self, *, task_status: trio.TaskStatus[Any]) -> None:
        stop, stopped = trio.Event(), trio.Event()
        async with spawn(self.target) as child, open_nursery() as nursery:
            nursery.start_soon(_discard, child.stdout)
            task_status.started((child, stop, stopped))
            await stop.wait()
            nursery.cancel_scope.cancel()
        stopped.set()

    async def _http_server(self) -> Child | None:
        if self.target.command and self._running is None:
            if not self._has_started and await self._is_listening():
                raise CannotRun(
                    f"Something listens at {self.target} already, and would be tested in place of "
                    "the server that --start starts."
                )
            self._has_started = True
            self._running = child, _, _ = await self.nursery.start(self._serve)
            with trio.move_on_after(_STARTUP_TIMEOUT):
                while child.process.poll() is None and not await self._is_listening():  # noqa: ASYNC110
                    await trio.sleep(0.02)
        return self._running[0] if self._running else None

    async def _is_listening(self) -> bool:
        with suppress(OSError):
            await trio.aclose_forcefully(await connect(self.target.url))
            return True
        return False

    def _session(self, wire: Wire) -> Session:
        startup = 3 + 4 * self.start_cost if self.start_cost else _STARTUP_TIMEOUT
        return Session(wire, startup, self.invariants, self.tally)

    @asynccontextmanager
    async def open(self, catalog: Catalog, case: Case | None = None) -> AsyncIterator[Session]:
        """A session for `case`, or for any case that asks for nothing special."""
        target = self.target
        judge = Judge(catalog, (case and case.revision) or catalog.revision)
        if not target.url:
            async with spawn(target) as child, open_nursery() as nursery:
                yield self._session(StdioWire(judge, nursery, child))
                nursery.cancel_scope.cancel()
            return
        server = await self._http_server()
        async with open_nursery() as nursery:
            wire = HTTPWire(judge, nursery, server, target)
            try:
                yield (session := self._session(wire))
            finally:
                nursery.cancel_scope.cancel()
                with trio.CancelScope(shield=True, relative_deadline=0.5):
                    await wire.aclose()
        if session.broken:
            await self.stop()


async def _discard(stream: trio.abc.ReceiveStream) -> None:
    while await stream.receive_some():
        pass
