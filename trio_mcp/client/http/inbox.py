"""What a server sends on its HTTP streams, passed on to whom it concerns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ... import codec, types
from ..._protocol import batches
from ..._stream.exchange import Exchange
from ..._stream.pending import Answer, Outgoing
from ...errors import DecodeError, MCPError, ProtocolError, TransportError
from ..transport import MAX_QUESTIONS, Headers
from .origin import Origin

if TYPE_CHECKING:
    from .post import Post


class Inbox:
    def __init__(self, origin: Origin) -> None:
        self._origin, self._connection = origin, origin.connection
        self._questions: dict[types.RequestId, tuple[Exchange, Post | None]] = {}
        self._open_questions = 0

    async def take(self, data: bytes, post: Post | None, headers: Headers) -> Answer | None:
        """Take a message that came in the course of `post`, and return it if it is the answer."""
        connection, outgoing, answer = self._connection, post.outgoing if post else None, None
        self._origin.tap("received", data)
        try:
            batch = data.startswith(b"[") and batches.split(data, connection.revision)
            for line in batch or (data,):
                message = codec.decode(line)
                if isinstance(message, codec.Request):
                    self._asked(message, post, headers)
                elif isinstance(message, codec.Notification):
                    answer = await self._notified(message, outgoing) or answer
                # An error may lack the id, and some servers turn the id 3 into "3".
                elif outgoing and message.id in (outgoing.id, None, str(outgoing.id)):
                    answer = message
        except DecodeError as error:
            if post and error.is_response:
                raise ProtocolError(f"The answer is unreadable. {error}") from None
            connection.warn(f"Skipped a message. {error}: {data[:300].decode(errors='replace')!r}")
        return answer

    def abandon(self, post: Post) -> None:
        """Stop answering what was asked for `post`: the server's notice could not reach us."""
        for exchange, related in self._questions.values():
            if related is post:
                exchange.cancel()

    async def _notified(
        self, notification: codec.Notification, outgoing: Outgoing | None
    ) -> Answer | None:
        method, is_listening = notification.method, outgoing and outgoing.is_subscription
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

    def _asked(self, request: codec.Request, post: Post | None, headers: Headers) -> None:
        if post and not post.may_be_asked:
            raise ProtocolError(f"The server sent the request {request.method!r:.100} on a stream")
        if self._open_questions >= MAX_QUESTIONS:
            raise ProtocolError(f"The server has over {MAX_QUESTIONS} requests in flight")
        if self._connection.failure is None:
            self._questions[request.id] = (exchange := Exchange(request)), post
            self._open_questions += 1
            self._connection.nursery.start_soon(self._answer, exchange, post, headers)

    async def _answer(self, exchange: Exchange, post: Post | None, headers: Headers) -> None:
        async def handle(exchange: Exchange) -> Any:
            return await self._connection.answer(exchange.request, post.outgoing if post else None)

        try:
            if (data := await exchange.answer(handle)) is not None:
                await self._origin.notify(headers, data)
        except MCPError as error:
            failure = TransportError(f"Our answer did not reach the server. {error}")
            if post is None:
                self._connection.warn(str(failure))
            else:
                post.fail(failure)  # The server would wait for ever, and so would the caller.
        finally:
            self._open_questions -= 1
            self._questions.pop(exchange.request.id, None)
