"""A server while it runs: its lifespan's state, its nursery, and the calls that live there."""

import math
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, nullcontext
from functools import partial
from typing import Any
from weakref import WeakSet

import trio

from .._concurrency import open_nursery
from .._listeners import Listeners
from .._protocol.changes import Change
from ..tools.threads import Threads
from .tasks import stop_given_up
from .workers import Worker
lazy from .calls import Call
lazy from .server import Server

# Seconds for calls to unwind and for the lifespan to clean up, even under cancellation.
CLEANUP_TIME = 10.0


class Runtime:
    nursery: trio.Nursery
    state: Any

    def __init__(self, server: Server, home: trio.Nursery) -> None:
        self.server = server
        self.limits = server.limits
        #: Calls that wait for a retry, by their state, and those that are tasks, by their id.
        self.suspended: dict[str, Call] = {}
        self.tasks: dict[str, Call] = {}
        self.listeners = Listeners()
        self.threads = Threads()
        origin = f"{server.runtimes.id}.{os.getpid()}"
        namespace = f"trio-mcp:{server.info.name}"
        self.worker = Worker(server.store, namespace, origin, self.listeners, self._tell)
        self.requests = self.in_flight = 0
        self.guests: WeakSet[trio.CancelScope] = WeakSet()
        self.home = home
        self.token = trio.lowlevel.current_trio_token()
        self._scope = trio.CancelScope()

    def publish(self, change: Change, tell_others: bool) -> None:
        """Safe to call from any thread."""
        if trio.lowlevel.in_trio_run() and trio.lowlevel.current_trio_token() is self.token:
            self._tell(change)
            if tell_others:
                self.worker.announce(change)
        else:
            self.token.run_sync_soon(self.publish, change, tell_others, idempotent=True)

    def _tell(self, change: Change) -> None:
        """A listener's scopes were checked for its own spelling, which must need no fewer."""
        scopes_for = self.server.resources.scopes_for
        others = self.listeners.spellings(change) - {change}
        needed = scopes_for(change.uri or "") if others else frozenset()
        self.listeners.publish(change)
        for spelt in others:
            if not needed or needed <= scopes_for(spelt.uri or ""):
                self.listeners.publish(spelt)

    async def _run(self, task_status: trio.TaskStatus[None]) -> None:
        # In a task of its own, so that the lifespan never sees the exceptions of a user's block.
        lifespan = self.server.lifespan
        with self._scope:
            async with lifespan(self.server) if lifespan else nullcontext() as self.state:
                async with open_nursery() as self.nursery:
                    self.worker.start(self.nursery, partial(stop_given_up, self))
                    if trio.current_effective_deadline() == -math.inf:
                        self._stop()  # A cancelled start waits for this task to end.
                    self._scope.shield = True
                    task_status.started()
                    await trio.sleep_forever()
                # A thread may be half way through a write, with something that the lifespan closes.
                with trio.move_on_after(self.limits.grace):
                    await self.threads.wait_for_all()

    def _stop(self) -> None:
        for guest in self.guests:
            guest.cancel()
        self.nursery.cancel_scope.cancel()
        self._scope.relative_deadline = self.limits.grace + CLEANUP_TIME


class Runtimes:
    """A server usually has one runtime, but a connection that finds none starts its own."""

    def __init__(self) -> None:
        self.id = os.urandom(8).hex()
        self.by_home: dict[trio.Nursery, Runtime] = {}
        self.shared: list[Runtime] = []

    def __iter__(self) -> Iterator[Runtime]:
        return iter(list(self.by_home.values()))

    def publish(self, change: Change) -> None:
        for n, runtime in enumerate(self):
            runtime.publish(change, tell_others=n == 0)

    def find(self) -> Runtime | None:
        """One that a single connection started serves only code that cannot outlive it."""
        for nursery in _enclosing_nurseries():
            if runtime := self.by_home.get(nursery):
                return runtime
        token = trio.lowlevel.current_trio_token()
        return next((runtime for runtime in self.shared if runtime.token is token), None)


def _enclosing_nurseries() -> Iterator[trio.Nursery]:
    task = trio.lowlevel.current_task()
    yield from task.child_nurseries
    while parent := task.eventual_parent_nursery or task.parent_nursery:
        task = parent.parent_task
        yield from task.child_nurseries[: task.child_nurseries.index(parent) + 1]


@asynccontextmanager
async def running(server: Server, *, is_shared: bool) -> AsyncIterator[Runtime]:
    """Join the server's runtime, or start one. A shared one is joined from anywhere.

    A guest's block is cancelled if the runtime stops first, unless it is only one connection.
    """
    runtimes = server.runtimes
    if runtime := runtimes.find():
        await trio.lowlevel.checkpoint()
        with trio.CancelScope() as scope:
            if is_shared:
                runtime.guests.add(scope)
            yield runtime
        return
    async with open_nursery() as home:
        runtime = Runtime(server, home)
        await home.start(runtime._run)
        with ExitStack() as stack:
            stack.callback(runtime._stop)
            await runtime.worker.has_tried.wait()
            runtimes.by_home[home] = runtime
            stack.callback(runtimes.by_home.pop, home)
            if is_shared:
                runtimes.shared.append(runtime)
                stack.callback(runtimes.shared.remove, runtime)
            yield runtime
