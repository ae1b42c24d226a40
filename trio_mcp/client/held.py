"""Calls that a modern server holds between requests: suspended on a question, or as a task."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass

import trio
from msgspec import Raw, Struct

from .. import codec, types
from .._protocol.revisions import CANCEL_SUSPENDED
from .._stream.pending import Outgoing
from ..errors import DecodeError, TransportError
from .connection import Connection
from .transport import Headers


class _Handle(Struct, rename="camel"):
    result_type: str | None = None
    request_state: str | None = None
    task_id: str | None = None


@dataclass
class Held:
    """Those of one handshake."""

    connection: Connection
    capabilities: types.ServerCapabilities
    prepare: Callable[[str, types.JSONObject], Outgoing]

    def __post_init__(self) -> None:
        self.attended: dict[trio.CancelScope, tuple[Raw | None, Headers]] = {}
        self._failure: TransportError | None = None

    @contextmanager
    def attending(self, result: Raw | None, headers: Headers) -> Iterator[None]:
        """While we answer or poll. It fails as soon as the link does.

        If the block is left early, the call that gave `result` is released.
        """
        with trio.CancelScope() as scope:
            self.attended[scope] = result, headers
            try:
                if self._failure is not None:
                    self.release(result, headers)
                    scope.cancel()
                yield
            except BaseException as error:
                if isinstance(error, TransportError):
                    error.may_have_run = True  # whatever became of this one request
                if not scope.cancel_called:
                    self.release(result, headers)
                raise
            finally:
                del self.attended[scope]
        if scope.cancelled_caught:
            raise copy(self._failure or AssertionError())

    def interrupt(self, failure: TransportError) -> None:
        """The link is about to be lost."""
        self._failure = failure
        for scope, (result, headers) in self.attended.items():
            self.release(result, headers)
            scope.cancel()

    def release(self, result: Raw | None, headers: Headers) -> None:
        """If `result` stands for a call that is held, tell the server that nobody will return.

        `headers` are that call's, since a server takes this only from the user who made it.
        """
        if result is None or self.connection.failure is not None:
            return
        try:
            handle = codec.parse(result, _Handle)
        except DecodeError:
            return
        if handle.result_type == "task":
            cancel = self.prepare("tasks/cancel", {"taskId": handle.task_id})
            request = codec.Request(cancel.id, cancel.method, cancel.params)
            self.connection.transport.post(request, headers)
        elif handle.request_state and CANCEL_SUSPENDED in (self.capabilities.experimental or ()):
            self.cancel_suspended(handle.request_state, headers)

    def cancel_suspended(self, state: object, headers: Headers) -> None:
        # The id is one that no request has, so the notice cannot hit another call.
        params = {"requestId": next(self.connection.ids), "_meta": {CANCEL_SUSPENDED: state}}
        notice = codec.Notification("notifications/cancelled", params)
        self.connection.transport.post(notice, headers)
