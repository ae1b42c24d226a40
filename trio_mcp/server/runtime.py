"""A server while it runs: its lifespan's state, its nursery, and the calls that live there."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import trio

from .._concurrency import open_nursery
from .._protocol.changes import Change
from .calls import Calls
from .listeners import Listeners
from .tasks import Tasks
from .workers import Workers

if TYPE_CHECKING:
    from .server import Server

# Seconds for calls to unwind and for the lifespan to clean up, even under cancellation.
_CLEANUP_TIME = 10.0


class Runtime:
    nursery: trio.Nursery
    state: Any

    def __init__(self, server: Server, home: trio.Nursery, is_shared: bool) -> None:
        self.server = server
        self.limits = server.limits
        self.store = server.store
        self.namespace = f"trio-mcp:{server.info.name}"
        self.calls = Calls(self)
        self.tasks = Tasks(self)
        self.listeners = Listeners()
        self.workers = Workers(self.store, self.namespace, self.listeners)
        self.new_id = self.workers.new_id
        self.requests = self.in_flight = 0
        self.guests: set[trio.CancelScope] = set()
        self._home, self._is_shared = home, is_shared
        self._token = trio.lowlevel.current_trio_token()
        self._scope = trio.CancelScope()

    def publish(self, change: Change) -> None:
        """Safe to call from any thread."""
        if trio.lowlevel.in_trio_run() and trio.lowlevel.current_trio_token() is self._token:
            self.workers.publish(change)
        else:
            self._token.run_sync_soon(self.publish, change, idempotent=True)

    def is_open_to_caller(self) -> bool:
        """One that a single connection started serves only code that cannot outlive it."""
        if self._is_shared:
            return self._token is trio.lowlevel.current_trio_token()
        task = trio.lowlevel.current_task()
        enclosing = task.child_nurseries
        while self._home not in enclosing:
            if (parent := task.eventual_parent_nursery or task.parent_nursery) is None:
                return False
            task = parent.parent_task
            enclosing = task.child_nurseries[: task.child_nurseries.index(parent) + 1]
        return True

    async def _run(self, task_status: trio.TaskStatus[None]) -> None:
        # In a task of its own, so that the lifespan never sees the exceptions of a user's block.
        lifespan: Callable[[Server], Any] = self.server.lifespan or (lambda _: nullcontext())
        with self._scope:
            async with lifespan(self.server) as self.state, open_nursery() as self.nursery:
                await self.workers.start(self.nursery)
                self._scope.shield = True
                task_status.started()
                await trio.sleep_forever()

    def _stop(self) -> None:
        for guest in self.guests:
            guest.cancel()
        self.nursery.cancel_scope.cancel()
        self._scope.relative_deadline = _CLEANUP_TIME


@asynccontextmanager
async def running(server: Server, *, is_shared: bool) -> AsyncIterator[Runtime]:
    """Join the server's runtime, or start one. A shared one is joined from anywhere.

    A guest's block is cancelled if the runtime stops first, unless it is only one connection.
    """
    if runtime := next((r for r in server.runtimes if r.is_open_to_caller()), None):
        await trio.lowlevel.checkpoint()
        guests = runtime.guests if is_shared else set()
        with trio.CancelScope() as scope:
            guests.add(scope)
            try:
                yield runtime
            finally:
                guests.remove(scope)
        return
    async with open_nursery() as home:
        runtime = Runtime(server, home, is_shared)
        await home.start(runtime._run)
        server.runtimes.append(runtime)
        try:
            yield runtime
        finally:
            server.runtimes.remove(runtime)
            runtime._stop()
