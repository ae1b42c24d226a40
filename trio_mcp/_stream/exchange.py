"""One request and the way back to its sender, as the side that answers sees it."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import trio

from .. import codec, types
from .._concurrency import FAULTS, raise_unless_fault
from .._misnesting import refuse_open_scope
from .._protocol.failures import public_error

Handler = Callable[["Exchange"], Awaitable[Any]]


class Exchange:
    """A transport subclasses this, and calls `cancel` when the sender gives up."""

    headers: Mapping[str, str] = frozendict()
    user: Any = None
    error: types.Error | None = None
    cancelled = False
    #: Answered or cancelled, so that nothing more may be sent.
    is_over = False
    _scope: trio.CancelScope | None = None

    def __init__(self, request: codec.Request) -> None:
        self.request = request

    def cancel(self) -> None:
        if not self.is_over:
            self.cancelled = self.is_over = True
            if self._scope is not None:
                self._scope.cancel()

    async def send(self, data: bytes) -> None:
        """Send a notification that belongs to the request. Waits while the peer does not read."""
        raise NotImplementedError

    async def ask(self, method: str, params: Any) -> codec.Response | codec.ErrorResponse:
        """Send a request that belongs to this one, which only the legacy era does."""
        raise NotImplementedError

    async def answer(self, handler: Handler) -> bytes | None:
        """Run `handler` under a cancel scope. Return the response, or `None` once cancelled."""
        with trio.CancelScope() as scope:
            return await self.answer_within(scope, handler)
        return None

    async def answer_within(self, scope: trio.CancelScope, handler: Handler) -> bytes | None:
        """The same under an open scope, which `cancel` cancels only until this returns."""
        if self.cancelled:
            return None
        self._scope = scope
        try:
            try:
                result = await handler(self)
            finally:
                refuse_open_scope(scope)
            data = codec.encode(codec.Response(self.request.id, result))
        except FAULTS as error:
            raise_unless_fault(error)
            self.error = public_error(error, self.request.method)
            data = codec.encode(codec.ErrorResponse(self.request.id, self.error))
        self.is_over = True
        return None if self.cancelled else data
