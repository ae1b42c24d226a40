"""The tasks extension. A running task is a `Call` here; a finished one is a record in the store."""

import time
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
import trio
from msgspec.structs import replace

from .. import codec, types
from .._protocol import capabilities
from .._protocol.failures import public_error
from .._protocol.revisions import TASK_PROGRESS
from ..errors import (
    INTERNAL_ERROR,
    OVERLOADED,
    EncodeError,
    InvalidParamsError,
    RPCError,
    TransportError,
)
lazy from .calls import Call
lazy from .context import RequestContext
lazy from .runtime import Runtime

_FORMAT = 1
_RETRY_DELAY = 1.0


class _Versioned(msgspec.Struct):
    version: int


class _Record(_Versioned):
    owner: str | None
    task: types.Task


async def adopt(call: Call) -> None:
    """Make a call a task. Its exchange is then answered with the task's id."""
    runtime = call.runtime
    if len(runtime.tasks) >= (limit := runtime.limits.max_tasks):
        raise RPCError(OVERLOADED, f"Too many tasks are running (limit {limit})")
    now = _timestamp(time.time())
    task = _timed(runtime, types.Task(runtime.worker.new_id(), "working", now, now))
    runtime.tasks[task.task_id] = call
    try:
        await _save(runtime, call.ctx.owner, task)
        call.task, call.scope.relative_deadline = task, runtime.limits.task_ttl
    except TransportError as error:
        raise RPCError(INTERNAL_ERROR, f"Cannot start the task. {error}") from None
    finally:
        if call.task is not task:
            del runtime.tasks[task.task_id]
    call.changed()


async def keep(call: Call) -> None:
    """Move a finished task to the store. Until that works, it is served from here."""
    task = _describe(call)
    with trio.move_on_after(call.runtime.limits.task_ttl):
        while True:
            try:
                await _save(call.runtime, call.ctx.owner, task)
                break
            except TransportError:
                await trio.sleep(_RETRY_DELAY)
    del call.runtime.tasks[task.task_id]


async def stop_given_up(runtime: Runtime) -> None:
    """After an outage: a client that was told that its task has failed may start it again."""
    for id, call in list(runtime.tasks.items()):
        with suppress(RPCError):
            stored = await _load(runtime, id, call.ctx.owner)
            if stored.status != "working" and not call.finished:
                call.task = stored
                call.scope.cancel()


def own_task(ctx: RequestContext) -> Call | None:
    """The task that a request names, if it runs here and is its user's."""
    call = ctx.session.runtime.tasks.get(str(ctx.known_params.task_id))
    return call if call and call.ctx.owner == ctx.owner else None


async def serve(ctx: RequestContext) -> types.Result:
    """Answer `tasks/get`, `tasks/update` or `tasks/cancel`."""
    capabilities.require(ctx.client_capabilities, ["tasks"])
    runtime, is_update = ctx.session.runtime, ctx.method == "tasks/update"
    params = ctx.read(types.UpdateTaskRequestParams if is_update else types.TaskRequestParams)
    if (call := own_task(ctx)) is None:
        task = await _load(runtime, params.task_id, ctx.owner)
        if task.status == "working":  # Its requests get here only if its worker is gone.
            message = "The worker that ran the task stopped before its end"
            task = _failed(task, types.Error(INTERNAL_ERROR, message))
            with suppress(TransportError):
                await _save(runtime, ctx.owner, task)
    else:
        if isinstance(params, types.UpdateTaskRequestParams):
            call.answer(ctx, params.input_responses)
        elif ctx.method == "tasks/cancel":
            call.scope.cancel()
        call.scope.relative_deadline = runtime.limits.task_ttl
        task = _describe(call)
    return task if ctx.method == "tasks/get" else types.EmptyResult()


def _describe(call: Call) -> types.Task:
    assert call.task is not None
    if call.task.status != "working":
        return call.task
    task = replace(_timed(call.runtime, call.task), last_updated_at=_timestamp(call.updated))
    if call.finished:
        call.task = _ending(call, task)
        return call.task
    if call.progress:
        done, total, message = call.progress
        task.status_message = message or f"{done:g}" + (f" of {total:g}" if total else "")
        task.meta = {TASK_PROGRESS: call.progress}
    if call.questions:
        task.status, task.input_requests = "input_required", dict(call.questions)
    return task


def _ending(call: Call, task: types.Task) -> types.Task:
    if call.error is None:
        try:
            data = codec.encode(call.ctx.revision.result(call.ctx.method, call.result, {}))
        except EncodeError as error:
            return _failed(task, public_error(error, call.ctx.method))
        return replace(task, status="completed", result=codec.parse(data))
    if call.scope.cancel_called:
        return replace(task, status="cancelled")
    return _failed(task, public_error(call.error, call.ctx.method))


def _failed(task: types.Task, error: types.Error) -> types.Task:
    return replace(task, status="failed", status_message=error.message, error=error)


def _timed(runtime: Runtime, task: types.Task) -> types.Task:
    """A young task is worth polling often, an old one is not."""
    age = max(time.time() - datetime.fromisoformat(task.created_at).timestamp(), 0)
    ttl, interval = age + runtime.limits.task_ttl, min(max(age / 5, 0.01), 2.0)
    return replace(task, ttl_ms=int(ttl * 1000), poll_interval_ms=int(interval * 1000))


def _timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _key(runtime: Runtime, id: str) -> str:
    return f"{runtime.worker.namespace}:task:{id[:200]}"


async def _save(runtime: Runtime, owner: str | None, task: types.Task) -> None:
    record = codec.encode(_Record(_FORMAT, owner, task))
    await runtime.server.store.put(_key(runtime, task.task_id), record, runtime.limits.task_ttl)


async def _load(runtime: Runtime, id: str, owner: str | None) -> types.Task:
    try:
        data = await runtime.server.store.get(_key(runtime, id))
    except TransportError as error:
        raise RPCError(INTERNAL_ERROR, f"Cannot look up the task. {error}") from None
    if data is not None and (version := codec.parse(data, _Versioned).version) != _FORMAT:
        message = f"The task was stored in format {version}, and this worker reads {_FORMAT}"
        raise RPCError(INTERNAL_ERROR, message)
    if data is None or (record := codec.parse(data, _Record)).owner != owner:
        raise InvalidParamsError("The task is unknown or has expired")
    return record.task
