"""What a server sends on its HTTP streams, passed on to whom it concerns."""

from collections.abc import Awaitable, Callable
from typing import Any

import trio

from ... import codec, types
from ..._protocol import batches
from ..._stream.exchange import Exchange
from ..._stream.pending import Answer, Outgoing
from ...errors import DecodeError, MCPError, ProtocolError, TransportError
from ..connection import Connection
from ..transport import MAX_QUESTIONS, Headers


class Call:
    """A request in flight. `headers` are those of everything else that is sent on its behalf."""

    failure: MCPError | None = None

    def __init__(self, outgoing: Outgoing, headers: Headers, is_modern: bool) -> None:
        self.outgoing, self.headers, self.is_modern = outgoing, headers, is_modern
        self.scope = trio.CancelScope()

    def fail(self, failure: MCPError) -> None:
        self.failure = failure
        self.scope.cancel()


class Inbox:
    def __init__(
        self, connection: Connection, post: Callable[[Headers, bytes], Awaitable[None]]
    ) -> None:
        self._connection, self._post = connection, post
        self._questions: dict[types.RequestId, tuple[Exchange, Call | None]] = {}
        self._open_questions = 0

    async def take(self, data: bytes, call: Call | None, headers: Headers) -> Answer | None:
        """Take a message that came in the course of `call`, and return it if it is the answer."""
        connection = self._connection
        if connection.tap is not None:
            connection.tap("received", data)
        answer = None
        try:
            batch = data.startswith(b"[") and batches.split(data, connection.revision)
            for line in batch or (data,):
                message = codec.decode(line)
                if isinstance(message, codec.Request):
                    self._asked(message, call, headers)
                elif isinstance(message, codec.Notification):
                    answer = await self._notified(message, call) or answer
                elif call and _is_answer(message, call.outgoing):
                    answer = message
        except DecodeError as error:
            if call and error.is_response:
                raise ProtocolError(f"The answer is unreadable. {error}") from None
            connection.warn(f"Skipped a message. {error}: {data[:300].decode(errors='replace')!r}")
        return answer

    def abandon(self, call: Call) -> None:
        """Stop answering what was asked for `call`: the server's notice could not reach us."""
        for exchange, related in self._questions.values():
            if related is call:
                exchange.cancel()

    async def _notified(self, notification: codec.Notification, call: Call | None) -> Answer | None:
        method, outgoing = notification.method, call.outgoing if call else None
        is_listening = outgoing is not None and outgoing.is_subscription
        if method == "notifications/cancelled":
            if outgoing and is_listening:
                return codec.Response(outgoing.id, b"{}")
            id = codec.parse(notification.params, types.CancelledNotificationParams).request_id
            if id is not None and id in self._questions:
                self._questions[id][0].cancel()
            return None
        is_own = is_listening or method in ("notifications/progress", "notifications/message")
        if is_own and outgoing and outgoing.on_message:
            await outgoing.on_message(notification)
        elif method != "notifications/progress" and self._connection.failure is None:
            self._connection.notified(notification)
        return None

    def _asked(self, request: codec.Request, call: Call | None, headers: Headers) -> None:
        if call and call.is_modern:
            raise ProtocolError(f"The server sent the request {request.method!r:.100} on a stream")
        if self._open_questions >= MAX_QUESTIONS:
            raise ProtocolError(f"The server has over {MAX_QUESTIONS} requests in flight")
        if self._connection.failure is None:
            self._questions[request.id] = (exchange := Exchange(request)), call
            self._open_questions += 1
            self._connection.nursery.start_soon(self._answer, exchange, call, headers)

    async def _answer(self, exchange: Exchange, call: Call | None, headers: Headers) -> None:
        async def handle(exchange: Exchange) -> Any:
            return await self._connection.answer(exchange.request, call.outgoing if call else None)

        try:
            if (data := await exchange.answer(handle)) is not None:
                await self._post(headers, data)
        except MCPError as error:
            failure = TransportError(f"Our answer did not reach the server. {error}")
            if call is None:
                self._connection.warn(str(failure))
            else:
                call.fail(failure)  # The server would wait for ever, and so would the caller.
        finally:
            self._open_questions -= 1
            self._questions.pop(exchange.request.id, None)


def _is_answer(message: Answer, outgoing: Outgoing) -> bool:
    """An error may lack the id, and some servers turn the id 3 into "3"."""
    return message.id in (outgoing.id, None) or message.id == str(outgoing.id)
