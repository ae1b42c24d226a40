"""Calls that a modern server holds between requests: suspended on a question, or as a task."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Raw, Struct

from .. import codec, types
from .._protocol.revisions import CANCEL_SUSPENDED
from .._stream.pending import Outgoing
from ..errors import DecodeError
from .connection import Connection
from .transport import Headers


class _Handle(Struct, rename="camel"):
    result_type: str | None = None
    request_state: str | None = None
    task_id: str | None = None


@dataclass
class Held:
    connection: Connection
    capabilities: types.ServerCapabilities
    prepare: Callable[[str, types.JSONObject], Outgoing]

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
