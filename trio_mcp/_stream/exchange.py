"""One request and the way back to its sender, as the side that answers sees it."""

from collections.abc import Awaitable, Callable, Mapping
from types import MappingProxyType
from typing import Any

import trio

from .. import codec, types
from .._concurrency import raise_unless_fault
from .._protocol.failures import public_error

Handler = Callable[["Exchange"], Awaitable[Any]]


class Exchange:
    """A transport subclasses this, and cancels `scope` when the sender gives up."""

    headers: Mapping[str, str] = MappingProxyType({})
    user: Any = None
    error: types.Error | None = None
    answered = False

    def __init__(self, request: codec.Request) -> None:
        self.request = request
        self.scope = trio.CancelScope()

    async def send(self, data: bytes) -> None:
        """Send a notification that belongs to the request. Waits while the peer does not read."""
        raise NotImplementedError

    async def ask(self, method: str, params: Any) -> codec.Response | codec.ErrorResponse:
        """Send a request that belongs to this one, which only the legacy era does."""
        raise NotImplementedError

    async def answer(self, handler: Handler) -> bytes | None:
        """Run `handler` under `scope` and return the response, or `None` once cancelled."""
        scope, data = self.scope, None
        try:
            with scope:
                if not scope.cancel_called:
                    data = codec.encode(codec.Response(self.request.id, await handler(self)))
        except BaseException as error:
            raise_unless_fault(error)
            self.error = public_error(error, self.request.method)
            data = codec.encode(codec.ErrorResponse(self.request.id, self.error))
        self.answered = True
        return None if scope.cancel_called else data
