"""Calls that outlive their exchange.

On a modern wire a server cannot send a request. A call that asks something stays suspended in the
server's nursery, its exchange is answered with `input_required`, and the client's retry attaches
to the same call. A task is such a call that no exchange attends any more.
"""

import math
import time
from collections.abc import Awaitable, Callable
from hashlib import sha256
from typing import Any

import msgspec
import trio

from .. import types
from .._concurrency import FAULTS, raise_unless_fault
from .._misnesting import refuse_open_scope
from .._protocol.failures import parse_params
from ..errors import INTERNAL_ERROR, OVERLOADED, CapabilityError, InvalidParamsError, RPCError
from . import tasks
from .context import RequestContext

Body = Callable[[], Awaitable[Any]]


def run(ctx: RequestContext, body: Body, *, may_ask: bool, rerun: bool = False) -> Awaitable[Any]:
    """Run a function in the way that lets it ask questions in this request's era."""
    if not ctx.revision.asks_in_rounds:
        return body()
    if rerun:
        return ctx.session.server.reruns.run(ctx, body)
    if ctx.known_params.request_state is not None:
        return _resume(ctx)
    return Call(ctx).start(body) if may_ask else body()


async def _resume(retry: RequestContext) -> Any:
    call = retry.session.runtime.suspended.get(retry.known_params.request_state)
    if call is None or fingerprint(call.ctx) != fingerprint(retry):
        raise InvalidParamsError(
            "The requestState is unknown, spent or expired, belongs to another request or "
            "user, or its worker is gone. If several workers serve this address, give them a "
            "shared `store`, or mark the function `rerun=True`."
        )
    return await call.resume(retry)


class Call:
    #: An exchange is waiting for what the call does next.
    attended = True
    finished = False
    result: Any = None
    error: BaseException | None = None
    #: Its key among the runtime's suspended calls, while it is one.
    state: str | None = None
    task: types.Task | None = None
    #: Of a task: how far it is, of what total, and the message.
    progress: tuple[float, float | None, str | None] | None = None
    updated = 0.0

    def __init__(self, ctx: RequestContext) -> None:
        self.ctx, self.runtime = ctx, ctx.session.runtime
        self.scope = trio.CancelScope()
        self.questions: types.InputRequests = {}
        # Keyed answers may come with the first request, before their questions are asked.
        self._answers: types.InputResponses = dict(ctx.known_params.input_responses or {})
        self._changed = trio.lowlevel.ParkingLot()

    async def start(self, body: Body) -> Any:
        self.ctx.call, self.ctx.asker = self, self._ask
        self.runtime.nursery.start_soon(self._run, body, name="trio_mcp call")
        return await self._attend()

    def resume(self, retry: RequestContext) -> Awaitable[Any]:
        del self.runtime.suspended[retry.known_params.request_state]
        self.state, self.attended, self.scope.deadline = None, True, math.inf
        self.answer(retry, retry.known_params.input_responses or {})
        return self._attend()

    def answer(self, request: RequestContext, responses: types.InputResponses) -> None:
        """Take a later request's answers to open questions. Others are ignored."""
        self.ctx.attach(request)
        for key in self.questions.keys() & responses.keys():
            del self.questions[key]
            self._answers[key] = responses[key]
        self.changed()

    def changed(self) -> None:
        self.updated = time.time()
        self._changed.unpark_all()

    async def _ask(self, requests: types.InputRequests) -> types.InputResponses:
        self.questions.update({k: r for k, r in requests.items() if k not in self._answers})
        self.changed()
        try:
            while not requests.keys() <= self._answers.keys():
                if self.finished:  # A task that the call left behind is asking.
                    raise CapabilityError("The call has ended, so its client cannot be asked")
                await self._changed.park()
            return {key: self._answers.pop(key) for key in requests}
        finally:
            for key in requests:
                self.questions.pop(key, None)

    async def _attend(self) -> Any:
        """Wait for what this exchange will be answered with. To leave early cancels the call."""
        try:
            while not (self.task or self.finished or self.questions):
                await self._changed.park()
            # A cancellation may have come since the wake-up, and then nobody would get the state.
            await trio.lowlevel.checkpoint_if_cancelled()
            if self.task:
                return msgspec.structs.replace(self.task, result_type="task")
            if not self.finished:
                return self._suspend()
            if self.error is not None:
                raise self.error
            return self.result
        except BaseException:
            self.scope.cancel()
            raise
        finally:
            self.attended = False

    def _suspend(self) -> types.InputRequiredResult:
        runtime = self.runtime
        if runtime.server.stateless:
            message = "A stateless server can ask only from a function marked `rerun=True`"
            raise RPCError(INTERNAL_ERROR, message)
        if len(runtime.suspended) >= (limit := runtime.limits.max_suspended):
            raise RPCError(OVERLOADED, f"Too many calls are waiting for an answer (limit {limit})")
        # All that matters stays here, so the state only has to be unguessable.
        self.state = runtime.worker.new_id()
        runtime.suspended[self.state] = self
        self.scope.relative_deadline = runtime.limits.suspend_ttl
        return types.InputRequiredResult(dict(self.questions), self.state)

    async def _run(self, body: Body) -> None:
        self.error = RPCError(INTERNAL_ERROR, "The call was stopped before it finished")
        try:
            with self.scope:
                try:
                    try:
                        self.result, self.error = await body(), None
                    finally:
                        refuse_open_scope(self.scope)
                except FAULTS as error:
                    raise_unless_fault(error)
                    self.error = error
                self.finished = True
                self.changed()
                # If it gave up on a question, the retry that is on its way collects the outcome.
                while self.state is not None:
                    await self._changed.park()
        finally:
            self.finished = True
            self.changed()
            self.runtime.suspended.pop(self.state or "", None)
        if self.task:
            await tasks.keep(self)


def fingerprint(ctx: RequestContext) -> str:
    """Who asks for what. A retry must match the request that it continues."""
    arguments = parse_params(ctx.known_params.arguments, object, "arguments")
    request = (ctx.owner, ctx.method, ctx.name, arguments or {})
    return sha256(msgspec.json.encode(request, order="sorted")).hexdigest()
