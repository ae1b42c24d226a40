"""What a server sends on one HTTP stream, passed on to whom it concerns."""

from typing import Any

from ... import codec, types
from ..._protocol import batches
from ..._stream.exchange import Exchange
from ..._stream.pending import Answer, Outgoing
from ...errors import DecodeError, MCPError, ProtocolError, TransportError
from ..transport import MAX_QUESTIONS, Headers
from .origin import Origin


class Inbox:
    """`headers` are those of the stream, and of everything else that is sent on its behalf."""

    #: The request that the stream answers, if there is one.
    outgoing: Outgoing | None = None
    may_be_asked = True

    def __init__(self, origin: Origin, headers: Headers) -> None:
        self._origin, self._connection, self.headers = origin, origin.connection, headers

    def fail(self, failure: MCPError) -> None:
        self._connection.warn(str(failure))

    async def take(self, data: bytes) -> Answer | None:
        """Take a message, and return it if it is the answer."""
        connection, outgoing, answer = self._connection, self.outgoing, None
        self._origin.tap("received", data)
        try:
            batch = data.startswith(b"[") and batches.split(data, connection.revision)
            for line in batch or (data,):
                message = codec.decode(line)
                if isinstance(message, codec.Request):
                    self._asked(message)
                elif isinstance(message, codec.Notification):
                    answer = await self._notified(message) or answer
                # An error may lack the id, and some servers turn the id 3 into "3".
                elif outgoing and message.id in (outgoing.id, None, str(outgoing.id)):
                    answer = message
        except DecodeError as error:
            if outgoing and error.is_response:
                raise ProtocolError(f"The answer is unreadable. {error}") from None
            connection.warn(f"Skipped a message. {error}: {data[:300].decode(errors='replace')!r}")
        return answer

    async def _notified(self, notification: codec.Notification) -> Answer | None:
        method, outgoing = notification.method, self.outgoing
        is_listening = outgoing and outgoing.is_subscription
        is_own = is_listening or method in ("notifications/progress", "notifications/message")
        if method == "notifications/cancelled":
            if outgoing and is_listening:
                return codec.Response(outgoing.id, b"{}")
            id = codec.parse(notification.params, types.CancelledNotificationParams).request_id
            if id is not None and id in self._origin.questions:
                self._origin.questions[id][0].cancel()
        elif is_own and outgoing and outgoing.on_message:
            await outgoing.on_message(notification)
        elif method != "notifications/progress" and self._connection.failure is None:
            self._connection.notified(notification)
        return None

    def _asked(self, request: codec.Request) -> None:
        if not self.may_be_asked:
            raise ProtocolError(f"The server sent the request {request.method!r:.100} on a stream")
        if self._origin.open_questions >= MAX_QUESTIONS:
            raise ProtocolError(f"The server has over {MAX_QUESTIONS} requests in flight")
        if self._connection.failure is None:
            self._origin.questions[request.id] = (exchange := Exchange(request)), self.outgoing
            self._origin.open_questions += 1
            self._connection.nursery.start_soon(self._answer, exchange)

    async def _answer(self, exchange: Exchange) -> None:
        async def handle(exchange: Exchange) -> Any:
            return await self._connection.answer(exchange.request, self.outgoing)

        try:
            if (data := await exchange.answer(handle)) is not None:
                await self._origin.notify(self.headers, data)
        except MCPError as error:
            # The server would wait for ever, and so would a caller.
            self.fail(TransportError(f"Our answer did not reach the server. {error}"))
        finally:
            self._origin.open_questions -= 1
            self._origin.questions.pop(exchange.request.id, None)
