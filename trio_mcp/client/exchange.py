"""The caller's side of an exchange: what it wants beside the result, and reading that result."""

from collections.abc import Mapping

from msgspec import Raw

from .. import codec, errors, types
from .._concurrency import call_back
from .._protocol.headers import checked_headers
from ..errors import CapabilityError, DecodeError, ProtocolError, RemoteError, TransportError
from ..tools.context import Context, OnProgress
from .connection import Connection


class Caller:
    """What one caller wants beside the result. It holds for each exchange of its call."""

    def __init__(
        self,
        on_progress: OnProgress | None = None,
        forward_to: Context | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        if on_progress is None and forward_to is not None and forward_to.wants_progress:
            on_progress = forward_to.progress
        self.on_progress = on_progress
        self.forward_to = forward_to
        self.headers = checked_headers(headers) if headers else {}

    async def receive(self, connection: Connection, notification: codec.Notification) -> None:
        method, backlog = notification.method, connection.backlog
        try:
            if method == "notifications/progress":
                step = backlog.parse(notification, types.ProgressNotificationParams)
                if step is not None and self.on_progress is not None:
                    await call_back(self.on_progress, step.progress, step.total, step.message)
                return
            await backlog.deliver(notification)
            if self.forward_to is None or method != "notifications/message":
                return
            if log := backlog.parse(notification, types.LoggingMessageNotificationParams):
                await self.forward_to.log(log.level, log.data, log.logger)
        except TransportError as error:
            # It is about some request of the callback's. Ours has begun to run.
            error.may_have_run = True
            raise
        except RemoteError as error:
            if error.code != errors.HEADER_MISMATCH:
                raise
            # Taken for the answer to our request, this would have that sent again.
            raise ProtocolError(f"A request made from a callback was refused: {error}") from error


#: For a call that wants nothing but its result.
PLAIN = Caller()


def parse_result[T](result: Raw | bytes | None, kind: type[T], method: str) -> T:
    try:
        return codec.parse(result, kind)
    except DecodeError as error:
        raise ProtocolError(f"The result of {method} is malformed: {error!s:.500}") from None


def lacking(capability: str) -> CapabilityError:
    error = CapabilityError(f"The server lacks the capability {capability}")
    error.from_peer = True  # so that a gateway does not pass it off as its own client's lack
    return error
