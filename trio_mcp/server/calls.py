"""Calls that outlive their exchange.

On a modern wire a server cannot send a request. A call that asks something stays suspended in the
server's nursery, its exchange is answered with `input_required`, and the client's retry attaches
to the same call. A task is such a call that no exchange attends any more.
"""

from __future__ import annotations

import math
import time
from collections.abc import Awaitable, Callable
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import msgspec
import trio

from .. import types
from .._concurrency import raise_unless_fault
from .._protocol.failures import parse_params
from ..errors import INTERNAL_ERROR, OVERLOADED, CapabilityError, InvalidParamsError, RPCError
from .context import RequestContext

if TYPE_CHECKING:
    from .runtime import Runtime

Body = Callable[[], Awaitable[Any]]


def run(ctx: RequestContext, body: Body, *, may_ask: bool, rerun: bool = False) -> Awaitable[Any]:
    """Run a function in the way that lets it ask questions in this request's era."""
    if not ctx.revision.asks_in_rounds:
        return body()
    if rerun:
        return ctx.session.server.reruns.run(ctx, body)
    if ctx.known_params.request_state is not None:
        return ctx.session.runtime.calls.resume(ctx)
    return ctx.session.runtime.calls.start(ctx, body) if may_ask else body()


class Call:
    def __init__(self, ctx: RequestContext) -> None:
        self.ctx = ctx
        self.scope = trio.CancelScope()
        self.questions: types.InputRequests = {}
        # Keyed answers may come with the first request, before their questions are asked.
        self._answers: types.InputResponses = dict(ctx.known_params.input_responses or {})
        self._changed = trio.lowlevel.ParkingLot()
        self.attended = True
        self.finished = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.state: str | None = None
        self.task: types.Task | None = None
        self.status_message: str | None = None
        self.updated = 0.0

    async def ask(self, requests: types.InputRequests) -> types.InputResponses:
        self.questions.update({k: r for k, r in requests.items() if k not in self._answers})
        self.changed()
        try:
            while not requests.keys() <= self._answers.keys():
                if self.finished:  # A task that the call left behind is asking.
                    raise CapabilityError("The call has ended, so its client cannot be asked")
                await self.wait()
            return {key: self._answers.pop(key) for key in requests}
        finally:
            for key in requests:
                self.questions.pop(key, None)

    def answer(self, responses: types.InputResponses) -> None:
        """Take the answers to open questions. Others are ignored."""
        for key in self.questions.keys() & responses.keys():
            del self.questions[key]
            self._answers[key] = responses[key]
        self.changed()

    def report(self, message: str) -> None:
        self.status_message = message
        self.changed()

    def changed(self) -> None:
        self.updated = time.time()
        self._changed.unpark_all()

    async def wait(self) -> None:
        await self._changed.park()


class Calls:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._suspended: dict[str, Call] = {}

    def __len__(self) -> int:
        return len(self._suspended)

    async def start(self, ctx: RequestContext, body: Body) -> Any:
        ctx.asker = ctx.call = call = Call(ctx)
        self._runtime.nursery.start_soon(self._run, call, body, name="trio_mcp call")
        return await self._attend(call)

    async def resume(self, retry: RequestContext) -> Any:
        state = retry.known_params.request_state
        call = self._suspended.get(state)
        if call is None or fingerprint(call.ctx) != fingerprint(retry):
            raise InvalidParamsError(
                "The requestState is unknown, spent or expired, belongs to another request or "
                "user, or its worker is gone. If several workers serve this address, give them a "
                "shared `store`, or mark the function `rerun=True`."
            )
        del self._suspended[state]
        call.state, call.attended, call.scope.deadline = None, True, math.inf
        call.ctx.attach(retry)
        call.answer(retry.known_params.input_responses or {})
        return await self._attend(call)

    def cancel(self, state: str, owner: str | None) -> None:
        if (call := self._suspended.get(state)) and call.ctx.owner == owner:
            call.scope.cancel()

    async def _attend(self, call: Call) -> Any:
        """Wait for what this exchange will be answered with. To leave early cancels the call."""
        try:
            while not (call.task or call.finished or call.questions):
                await call.wait()
            # A cancellation may have come since the wake-up, and then nobody would get the state.
            await trio.lowlevel.checkpoint_if_cancelled()
            if call.task:
                return msgspec.structs.replace(call.task, result_type="task")
            if not call.finished:
                return self._suspend(call)
            if call.error is not None:
                raise call.error
            return call.result
        except BaseException:
            call.scope.cancel()
            raise
        finally:
            call.attended = False

    def _suspend(self, call: Call) -> types.InputRequiredResult:
        limits = self._runtime.limits
        if self._runtime.server.stateless:
            message = "A stateless server can ask only from a function marked `rerun=True`"
            raise RPCError(INTERNAL_ERROR, message)
        if len(self._suspended) >= limits.max_suspended:
            message = f"Too many calls are waiting for an answer (limit {limits.max_suspended})"
            raise RPCError(OVERLOADED, message)
        # All that matters stays here, so the state only has to be unguessable.
        call.state = self._runtime.worker.new_id()
        self._suspended[call.state] = call
        call.scope.relative_deadline = limits.suspend_ttl
        return types.InputRequiredResult(dict(call.questions), call.state)

    async def _run(self, call: Call, body: Body) -> None:
        call.error = RPCError(INTERNAL_ERROR, "The call was stopped before it finished")
        try:
            with call.scope:
                try:
                    call.result, call.error = await body(), None
                except BaseException as error:
                    raise_unless_fault(error)
                    call.error = error
                call.finished = True
                call.changed()
                # If it gave up on a question, the retry that is on its way collects the outcome.
                while call.state is not None:
                    await call.wait()
        finally:
            call.finished = True
            call.changed()
            self._suspended.pop(call.state or "", None)
        if call.task:
            await self._runtime.tasks.keep(call)


def fingerprint(ctx: RequestContext) -> str:
    """Who asks for what. A retry must match the request that it continues."""
    arguments = parse_params(ctx.known_params.arguments, object, "arguments")
    request = (ctx.owner, ctx.method, ctx.name, arguments or {})
    return sha256(msgspec.json.encode(request, order="sorted")).hexdigest()
