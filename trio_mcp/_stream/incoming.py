"""Requests that a peer sent over a shared wire, each running alone under a cancel scope.

Starting a task and its scope costs more than most handlers do. So a task that has finished one call
takes the next, unless its scope was cancelled. Before it begins a call, it makes sure that another
task is on its way in case this one blocks. No call waits for another, and calls begin in the order
of their arrival.
"""

from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial
from operator import is_not

import trio
from trio.lowlevel import Abort, Task, reschedule, wait_task_rescheduled

from .._protocol.failures import busy_response
from .exchange import Exchange, Handler
from .outbox import HIGH_WATER, Outbox

Respond = Callable[[bytes | None], None]
_MAX_IDLE = 64


class Incoming:
    def __init__(self, nursery: trio.Nursery, handler: Handler, outbox: Outbox, limit: int) -> None:
        self._nursery, self._handler, self._outbox, self._limit = nursery, handler, outbox, limit
        self._context = copy_context()
        #: The requests that can still be cancelled.
        self.by_id: dict[object, Exchange] = {}
        self._queue: deque[tuple[Exchange, Respond | None]] = deque()
        self._idle: list[Task] = []
        self._spare = self._closed = False
        self.count = 0

    def start(self, exchange: Exchange, respond: Respond | None = None) -> None:
        """Take on a request. From here it can be cancelled, though it has not begun."""
        id = exchange.request.id
        if self.count >= self._limit:
            (respond or self._outbox.refuse)(busy_response(id, self._limit))
            return
        self.count += 1
        self.by_id[id] = exchange
        self._queue.append((exchange, respond))
        if not self._spare:
            self._add_spare()

    def close(self) -> None:
        """No more requests will come, so each task ends when it has nothing to do."""
        self._closed = True
        while self._idle:
            reschedule(self._idle.pop())

    def _add_spare(self) -> None:
        self._spare = True
        if self._idle:
            reschedule(self._idle.pop())
        else:
            self._context.run(lambda: self._nursery.start_soon(self._serve, name="trio_mcp call"))

    async def _serve(self) -> None:
        queue, outbox, task = self._queue, self._outbox, trio.lowlevel.current_task()
        with trio.CancelScope() as scope:
            while True:
                if outbox.unwritten > HIGH_WATER:
                    await outbox.wait_for_room()
                self._spare = False
                while queue and outbox.unwritten <= HIGH_WATER:
                    exchange, respond = queue.popleft()
                    if queue and not self._spare:
                        self._add_spare()
                    data = None
                    try:
                        data = await exchange.answer_within(scope, self._handler)
                    finally:
                        self._finish(exchange, respond, data)
                    # A context variable that one call has set must not reach the next.
                    if data is None or (task.context and _differ(task.context, self._context)):
                        return
                if queue and not self._spare:
                    self._add_spare()
                if self._closed or len(self._idle) >= _MAX_IDLE:
                    return
                self._idle.append(task)
                await wait_task_rescheduled(partial(self._leave, task))

    def _finish(self, exchange: Exchange, respond: Respond | None, data: bytes | None) -> None:
        self.count -= 1
        if self.by_id.get(id := exchange.request.id) is exchange:
            del self.by_id[id]
        if respond is not None:
            respond(data)
        elif data is not None:
            self._outbox.post(data, not self.count)

    def _leave(self, task: Task, _: object) -> Abort:
        self._idle.remove(task)
        return Abort.SUCCEEDED


def _differ(context: Context, original: Context) -> bool:
    # By identity: `==` would run user code, and take a new empty list for the old one.
    changes = map(is_not, map(context.get, original.keys()), original.values(), strict=True)
    return len(context) != len(original) or any(changes)
