"""A legacy session: its id, its standalone stream, and how its exchanges differ."""

import re
from contextlib import suppress
from itertools import count

import trio

from ... import codec
from ..._backoff import Backoff
from ..._protocol.headers import SESSION, VERSION
from ..._protocol.sse import ServerEvent
from ..._stream.pending import Answer, Outgoing
from ...errors import (
    METHOD_NOT_FOUND,
    UNSUPPORTED_VERSION,
    AuthError,
    HTTPError,
    MCPError,
    TransportError,
)
from ..transport import Headers, SessionLost
from . import turns
from .inbox import Inbox
from .origin import CLOSING_TIME, Origin
from .post import Post
from .response import HTTPResponse
from .source import EventSource
from .standalone import Standalone

# The official SDKs long said this with status 400, where the spec asks for 404.
_NO_SESSION = re.compile(rb"(?i)no valid session")


class LegacySession:
    id: str | None = None
    standalone: Standalone | None = None

    def __init__(self, origin: Origin, inbox: Inbox) -> None:
        self.origin, self.inbox = origin, inbox
        self._losses = Backoff()
        self._own_ids = count(-1, -1)

    @property
    def headers(self) -> Headers:
        version = {VERSION: r.version} if (r := self.origin.connection.revision) else {}
        return version | ({SESSION: self.id} if self.id is not None else {})

    async def watch(self, task_status: trio.TaskStatus[None]) -> None:
        if self.standalone is None or self.standalone.scope.cancel_called:
            source = EventSource(self.origin, self.headers)
            self.standalone = Standalone(source, self.origin.connection, self.inbox, self._check)
            self._losses.opened()
        await self.standalone.watch(task_status)

    def stop_watching(self) -> None:
        if self.standalone is not None:
            self.standalone.scope.cancel()

    async def ping(self) -> None:
        """Raises `SessionLost` if the session is gone."""
        with trio.move_on_after(turns.NOTICE_TIME):
            await LegacyPost(self, Outgoing(next(self._own_ids), "ping", {})).run()

    async def end(self) -> None:
        if self.id is not None:
            with trio.move_on_after(CLOSING_TIME), suppress(MCPError):
                await (await self.origin.send("DELETE", self.headers)).aclose()

    async def _check(self) -> None:
        try:
            if self.id is not None:
                await self.ping()
        except SessionLost:
            # Each new session opens a new stream, so one that is lost at once would start a loop.
            if (delay := self._losses.next_delay()) is None:
                raise TransportError("The server ends each session as soon as it begins") from None
            await trio.sleep(delay)
            raise


class LegacyPost(Post):
    """The server may ask questions, a broken stream is resumed, and cancelling takes a notice."""

    may_be_asked = True

    def __init__(self, session: LegacySession, outgoing: Outgoing) -> None:
        super().__init__(session.origin, session.inbox, outgoing, session.headers)
        self._session = session

    def withdraw(self) -> None:
        if notice := self.outgoing.cancellation():
            self._inbox.abandon(self)
            self._origin.notify_soon(self.headers, notice)

    async def _send(self) -> HTTPResponse:
        response = await self._origin.send("POST", self.headers, self.outgoing.data)
        if self.outgoing.method == "initialize" and response.is_success:
            self._session.id = response.raw.headers.get(SESSION)
            self.headers |= self._session.headers
        return response

    async def _next_events(self, source: EventSource) -> list[ServerEvent]:
        while True:
            try:
                return await source.receive()
            except TransportError as error:
                if not source.parser.last_event_id:
                    raise
                try:
                    await source.resume(error)
                except HTTPError as refusal:
                    # Its status would say that the request has not run.
                    raise TransportError(f"{error}, and cannot resume. {refusal}") from None

    async def _as_answer(
        self, response: HTTPResponse, error: codec.ErrorResponse | None
    ) -> Answer | None:
        status, outgoing = response.status, self.outgoing
        code, is_named = (error.error.code, error.id == outgoing.id) if error else (None, False)
        is_gone = status == 404 or (status == 400 and _NO_SESSION.search(await response.start()))
        if is_gone and SESSION in self.headers and not (is_named and code == METHOD_NOT_FOUND):
            if "authorization" in outgoing.headers:
                await self._session.ping()  # Servers hide one user's session from another so.
                raise AuthError("A legacy session serves one user, so connect once for each")
            raise SessionLost("The server has ended the session", may_have_run=False)
        # An HTTP+SSE server may refuse `initialize` here too, and it will not have read the id.
        may_be_old = outgoing.method == "initialize" and code != UNSUPPORTED_VERSION
        return None if may_be_old and not is_named else error
