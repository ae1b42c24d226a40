"""Event streams that go on after their response has ended, which only the legacy era has."""

import trio

from ..._protocol.sse import Event, EventParser
from ...errors import HTTPError, MCPError, TransportError
from ..backoff import DELAYS, Backoff
from ..transport import Headers
from .endpoint import Endpoint
from .reply import EVENTS, Reply


def is_final(error: MCPError) -> bool:
    """409 is not: it says that the server has yet to notice the end of the last response."""
    return isinstance(error, HTTPError) and not error.retryable and error.status != 409


class EventStream:
    """The events of one stream, over as many responses as it takes. It must be closed."""

    def __init__(
        self, endpoint: Endpoint, headers: Headers, limit: int, reply: Reply | None = None
    ):
        self._endpoint, self.headers, self.reply = endpoint, headers, reply
        self.parser = EventParser(limit)
        self._retry: float | None = None
        self._backoff = Backoff()
        self._backoff.opened()

    async def open(self) -> Reply:
        last = self.parser.last_event_id
        self.parser = EventParser(self.parser.limit, last)
        headers = {**self.headers, "last-event-id": last} if last else self.headers
        self.reply = reply = await self._endpoint.send("GET", headers)
        self._backoff.opened()
        if reply.status != 200 or reply.type != EVENTS:
            raise await reply.error()
        return reply

    async def receive(self) -> list[Event]:
        """The next events. When the response ends, this raises `TransportError`."""
        assert self.reply is not None
        if events := await self.reply.events(self.parser):
            self._backoff.failures = 0
            return events
        if (self.parser.retry or 0) >= 1000 * DELAYS[0]:
            self._backoff.failures = 0  # The server has chosen to be polled.
        raise TransportError("The server ended the stream without an answer")

    async def resume(self, error: TransportError) -> None:
        """Open the stream again after `error`, or raise why that cannot be done."""
        while True:
            await self.aclose()
            if self.parser.retry is not None:
                self._retry = self.parser.retry / 1000
            if (delay := self._backoff.next_delay()) is None:
                raise TransportError(f"The stream broke {self._backoff.failures} times: {error}")
            if self._retry is not None:
                delay = max(self._retry, delay if self._backoff.failures > 1 else 0)
            await trio.sleep(delay)
            try:
                await self.open()
                return
            except TransportError as failure:
                if is_final(failure):
                    raise
                error = failure

    async def aclose(self) -> None:
        reply, self.reply = self.reply, None
        if reply is not None:
            await reply.aclose()
