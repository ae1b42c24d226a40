"""The tasks extension. A running task is a `Call` here; a finished one is a record in the store."""

from __future__ import annotations

import time
from collections.abc import Awaitable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec
import trio
from msgspec.structs import replace

from .. import codec, types
from .._protocol import capabilities
from .._protocol.failures import public_error
from ..errors import (
    INTERNAL_ERROR,
    OVERLOADED,
    EncodeError,
    InvalidParamsError,
    RPCError,
    TransportError,
)
from .calls import Call
from .context import RequestContext

if TYPE_CHECKING:
    from .runtime import Runtime

_FORMAT = 1
_RETRY_DELAY = 1.0


class _Versioned(msgspec.Struct):
    version: int


class _Record(_Versioned):
    owner: str | None
    task: types.Task


def serve(ctx: RequestContext) -> Awaitable[Any]:
    """Answer `tasks/get`, `tasks/update` or `tasks/cancel`."""
    capabilities.require(ctx.client_capabilities, ["tasks"])
    is_update = ctx.method == "tasks/update"
    params = ctx.read(types.UpdateTaskRequestParams if is_update else types.TaskRequestParams)
    return ctx.session.runtime.tasks.serve(ctx, params)


class Tasks:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._ttl = runtime.limits.task_ttl
        self._calls: dict[str, Call] = {}

    def __len__(self) -> int:
        return len(self._calls)

    async def adopt(self, call: Call) -> None:
        """Make a call a task. Its exchange is then answered with the task's id."""
        if len(self._calls) >= (limit := self._runtime.limits.max_tasks):
            raise RPCError(OVERLOADED, f"Too many tasks are running (limit {limit})")
        now = _timestamp(time.time())
        task = self._timed(types.Task(self._runtime.worker.new_id(), "working", now, now))
        self._calls[task.task_id] = call
        try:
            await self._save(call, task)
        except BaseException as error:
            del self._calls[task.task_id]
            if isinstance(error, TransportError):
                raise RPCError(INTERNAL_ERROR, f"Cannot start the task. {error}") from None
            raise
        call.task = task
        call.scope.relative_deadline = self._ttl
        call.changed()

    async def keep(self, call: Call) -> None:
        """Move a finished task to the store. Until that works, it is served from here."""
        task = self._describe(call)
        with trio.move_on_after(self._ttl):
            while True:
                try:
                    await self._save(call, task)
                    break
                except TransportError:
                    await trio.sleep(_RETRY_DELAY)
        del self._calls[task.task_id]

    async def serve(self, ctx: RequestContext, params: types.TaskRequestParams) -> Any:
        call = self._calls.get(params.task_id)
        if call is None or call.ctx.owner != ctx.owner:
            task = await self._load(params.task_id, ctx.owner)
        else:
            if isinstance(params, types.UpdateTaskRequestParams):
                call.ctx.attach(ctx)
                call.answer(params.input_responses)
            elif ctx.method == "tasks/cancel":
                call.scope.cancel()
            call.scope.relative_deadline = self._ttl
            task = self._describe(call)
        return task if ctx.method == "tasks/get" else types.EmptyResult()

    def _describe(self, call: Call) -> types.Task:
        assert call.task is not None
        if call.task.status != "working":
            return call.task
        task = replace(self._timed(call.task), last_updated_at=_timestamp(call.updated))
        if not call.finished:
            status: types.TaskStatus = "input_required" if call.questions else "working"
            requests = dict(call.questions) or None
            return replace(
                task, status=status, status_message=call.status_message, input_requests=requests
            )
        call.task = self._ending(call, task)
        return call.task

    def _ending(self, call: Call, task: types.Task) -> types.Task:
        if call.scope.cancel_called and call.error is not None:
            return replace(task, status="cancelled")
        if (failure := call.error) is None:
            try:
                data = codec.encode(call.ctx.revision.result(call.ctx.method, call.result, {}))
                return replace(task, status="completed", result=codec.parse(data))
            except EncodeError as error:
                failure = error
        return _failed(task, public_error(failure, call.ctx.method))

    def _timed(self, task: types.Task) -> types.Task:
        """A young task is worth polling often, an old one is not."""
        age = max(time.time() - datetime.fromisoformat(task.created_at).timestamp(), 0)
        interval = min(max(age / 5, 0.01), 2.0)
        return replace(
            task, ttl_ms=int((age + self._ttl) * 1000), poll_interval_ms=int(interval * 1000)
        )

    def _key(self, id: str) -> str:
        return f"{self._runtime.worker.namespace}:task:{id}"

    async def _save(self, call: Call, task: types.Task) -> None:
        record = codec.encode(_Record(_FORMAT, call.ctx.owner, task))
        await self._runtime.server.store.put(self._key(task.task_id), record, self._ttl)

    async def _load(self, id: str, owner: str | None) -> types.Task:
        try:
            data = await self._runtime.server.store.get(self._key(id[:200]))
        except TransportError as error:
            raise RPCError(INTERNAL_ERROR, f"Cannot look up the task. {error}") from None
        if data is not None and (version := codec.parse(data, _Versioned).version) != _FORMAT:
            message = f"The task was stored in format {version}, and this worker reads {_FORMAT}"
            raise RPCError(INTERNAL_ERROR, message)
        record = None if data is None else codec.parse(data, _Record)
        if record is None or record.owner != owner:
            raise InvalidParamsError("The task is unknown or has expired")
        if record.task.status != "working":
            return record.task
        # A running task's requests go to its worker. They get here only if that is gone.
        message = "The worker that ran the task stopped before its end"
        return _failed(record.task, types.Error(INTERNAL_ERROR, message))


def _failed(task: types.Task, error: types.Error) -> types.Task:
    return replace(task, status="failed", status_message=error.message, error=error)


def _timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
