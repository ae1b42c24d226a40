"""Calls that a modern server holds between requests: suspended on a question, or as a task."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import TYPE_CHECKING

import trio
from msgspec import Raw, Struct

from .. import codec
from .._protocol.revisions import CANCEL_SUSPENDED
from ..errors import DecodeError, TransportError
from .transport import Headers

if TYPE_CHECKING:
    from .link import Link


class _Handle(Struct, rename="camel"):
    result_type: str | None = None
    request_state: str | None = None
    task_id: str | None = None


class Held:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._attended: dict[trio.CancelScope, tuple[Raw | None, Headers]] = {}

    @contextmanager
    def attending(self, result: Raw | None, headers: Headers) -> Iterator[None]:
        """While we answer or poll. It fails as soon as the link does.

        If the block is left early, the call that gave `result` is released.
        """
        with trio.CancelScope() as scope:
            self._attended[scope] = result, headers
            try:
                if not self._link.is_ready:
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
                del self._attended[scope]
        if scope.cancelled_caught:
            raise copy(self._link.failure)

    def interrupt(self) -> None:
        """The link is about to be lost."""
        for scope, (result, headers) in self._attended.items():
            self.release(result, headers)
            scope.cancel()

    def release(self, result: Raw | None, headers: Headers) -> None:
        """If `result` stands for a call that is held, tell the server that nobody will return.

        `headers` are that call's, since a server takes this only from the user who made it.
        """
        link = self._link
        if result is None or not link.is_open:
            return
        try:
            handle = codec.parse(result, _Handle)
        except DecodeError:
            return
        experimental = link.greeting.capabilities.experimental or ()
        if handle.result_type == "task":
            cancel = link.prepare("tasks/cancel", {"taskId": handle.task_id})
            link.transport.post(codec.Request(cancel.id, cancel.method, cancel.params), headers)
        elif handle.request_state and CANCEL_SUSPENDED in experimental:
            self.cancel_suspended(handle.request_state, headers)

    def cancel_suspended(self, state: object, headers: Headers) -> None:
        # The id is one that no request has, so the notice cannot hit another call.
        params = {"requestId": next(self._link.ids), "_meta": {CANCEL_SUSPENDED: state}}
        self._link.transport.post(codec.Notification("notifications/cancelled", params), headers)
