"""What a client needs of a transport."""

from collections.abc import Awaitable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

import trio

from .. import codec, types
from .._protocol.headers import Bindings
from .._stream.pending import Answer, Outgoing
from ..errors import TransportError
lazy from .connection import Connection

# Requests from a legacy server that may be in flight at once.
MAX_QUESTIONS = 10_000

Headers = Mapping[str, str]


class SessionLost(TransportError):
    """The server no longer knows the session. After a new handshake the request can be sent."""


class Transport(Protocol):
    #: The default of that option: how long a silence must be to hint at a legacy server.
    probe_timeout: float
    #: Another server may take the place of one that stops, unnoticed.
    outlives_server: bool

    @property
    def session_id(self) -> str | None: ...

    def request(self, outgoing: Outgoing) -> Awaitable[Answer]:
        """Carry one exchange. If the caller is cancelled, tell the server without delaying it."""

    async def notify(self, notification: codec.Notification) -> None:
        """Send a notification, so that it comes before any later request."""

    def post(self, message: codec.Request | codec.Notification, headers: Headers) -> None:
        """Send a message even if the connection is about to close, and ignore any answer."""

    async def watch(self, task_status: trio.TaskStatus[None]) -> None:
        """Keep open the way for what a legacy server sends of its own accord, if that takes work.

        It then lasts until it is cancelled, or raises when the way or the session is lost.
        """

    def bindings_of(self, tool: types.Tool) -> Bindings:
        """The arguments to mirror in headers. Raises `ValueError` if that cannot be done."""


@runtime_checkable
class Opener(Protocol):
    """A target that can be connected to again and again."""

    def open(self, connection: Connection) -> AbstractAsyncContextManager[Transport]: ...
