"""Event streams that go on after their response has ended, which only the legacy era has."""

import trio

from ..._backoff import Backoff
from ..._protocol.sse import EventParser, ServerEvent
from ...errors import HTTPError, MCPError, ProtocolError, TransportError
from ..transport import Headers
from .origin import Origin
from .response import EVENTS, HTTPResponse, too_large

_FASTEST_POLL_MS = 100


def is_final(error: MCPError) -> bool:
    """409 is not: it says that the server has yet to notice the end of the last response."""
    return isinstance(error, HTTPError) and not error.retryable and error.status != 409


class EventSource:
    """The events of one stream, over as many responses as it takes. It must be closed."""

    def __init__(self, origin: Origin, headers: Headers, response: HTTPResponse | None = None):
        self._origin, self._headers, self.response = origin, headers, response
        self.parser = EventParser(origin.connection.max_message_size)
        self._retry: float | None = None
        self._backoff = Backoff()
        self._backoff.opened()

    async def open(self) -> HTTPResponse:
        last = self.parser.last_event_id
        self.parser = EventParser(self.parser.limit, last)
        headers = {**self._headers, "last-event-id": last} if last else self._headers
        self.response = response = await self._origin.send("GET", headers)
        self._backoff.opened()
        if response.status != 200 or response.type != EVENTS:
            raise await response.error()
        return response

    async def receive(self) -> list[ServerEvent]:
        """The next events that have data. When the response ends, this raises `TransportError`."""
        assert self.response is not None
        while chunk := await self.response.receive():
            try:
                events = [event for event in self.parser.feed(chunk) if event.data.strip()]
            except ProtocolError:
                raise too_large(self.parser.limit) from None
            if events:
                self._backoff.failures = 0
                return events
        if (self.parser.retry or 0) >= _FASTEST_POLL_MS:
            self._backoff.failures = 0  # The server has chosen to be polled.
        raise TransportError("The server ended the stream without an answer")

    async def keep_trying(self, error: TransportError | None = None) -> HTTPResponse:
        """Open the stream, at first or again after `error`, or raise why that cannot be done."""
        while True:
            if error is not None:
                await self.aclose()
                await trio.sleep(self._delay_after(error))
            try:
                return await self.open()
            except TransportError as failure:
                if is_final(failure):
                    raise
                error = failure

    async def aclose(self) -> None:
        response, self.response = self.response, None
        if response is not None:
            await response.aclose()

    def _delay_after(self, error: TransportError) -> float:
        if self.parser.retry is not None:
            self._retry = self.parser.retry / 1000
        if (delay := self._backoff.next_delay()) is None:
            raise TransportError(f"The stream broke {self._backoff.failures} times: {error}")
        if self._retry is None:
            return delay
        return max(self._retry, delay) if self._backoff.failures > 1 else self._retry
