"""A legacy session: its id, how its exchanges differ, and its standalone stream."""

import re
from contextlib import suppress
from copy import copy
from itertools import count

import trio

from ... import codec, errors
from ..._backoff import Backoff
from ..._protocol.headers import SESSION, VERSION
from ..._protocol.sse import ServerEvent
from ..._stream.pending import Outgoing
from ...errors import AuthError, HTTPError, MCPError, TransportError
from ..exchange import lacking
from ..transport import Headers, SessionLost
from . import turns
from .inbox import Inbox
from .origin import CLOSING_TIME, Origin
from .post import Post
from .response import HTTPResponse
from .source import EventSource, is_final

# The official SDKs long said this with status 400, where the spec asks for 404.
_NO_SESSION = re.compile(rb"(?i)no valid session")
# Some servers hold back the headers of a stream until its first event.
_OPENING_TIME = 2.0


class LegacySession:
    id: str | None = None
    standalone: Standalone | None = None

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self._losses = Backoff()
        self._own_ids = count(-1, -1)

    @property
    def headers(self) -> Headers:
        version = {VERSION: r.version} if (r := self.origin.connection.revision) else {}
        return version | ({SESSION: self.id} if self.id is not None else {})

    async def watch(self, task_status: trio.TaskStatus[None]) -> None:
        if self.standalone is None or self.standalone.scope.cancel_called:
            self.standalone = Standalone(self)
            self._losses.opened()
        await self.standalone.watch(task_status)

    def stop_watching(self) -> None:
        if self.standalone is not None:
            self.standalone.scope.cancel()

    async def ping(self) -> None:
        """Raises `SessionLost` if the session is gone."""
        with trio.move_on_after(turns.NOTICE_TIME):
            await LegacyPost(self, Outgoing(next(self._own_ids), "ping", {})).run()

    async def check(self) -> None:
        """The same for a refused stream. A new session opens a new one, so this could loop."""
        try:
            if self.id is not None:
                await self.ping()
        except SessionLost:
            if (delay := self._losses.next_delay()) is None:
                raise TransportError("The server ends each session as soon as it begins") from None
            await trio.sleep(delay)
            raise

    async def end(self) -> None:
        if self.id is not None:
            with trio.move_on_after(CLOSING_TIME), suppress(MCPError):
                await (await self.origin.send("DELETE", self.headers)).aclose()


class LegacyPost(Post):
    """The server may ask questions, a broken stream is resumed, and cancelling takes a notice."""

    may_be_asked = True

    def __init__(self, session: LegacySession, outgoing: Outgoing) -> None:
        super().__init__(session.origin, outgoing, session.headers)
        self._session = session

    def withdraw(self) -> None:
        if notice := self.outgoing.cancellation():
            # The server would now withdraw its questions, on a stream that we no longer read.
            for exchange, related in self._origin.questions.values():
                if related is self.outgoing:
                    exchange.cancel()
            self._origin.notify_soon(self.headers, notice)

    async def _send(self) -> HTTPResponse:
        response = await self._origin.send("POST", self.headers, self.outgoing.data)
        if self.outgoing.method == "initialize" and response.is_success:
            self._session.id = response.raw.headers.get(SESSION)
            self.headers = {**self.headers, **self._session.headers}
        return response

    async def _next_events(self, source: EventSource) -> list[ServerEvent]:
        while True:
            try:
                return await source.receive()
            except TransportError as error:
                if not source.parser.last_event_id:
                    raise
                try:
                    await source.keep_trying(error)
                except HTTPError as refusal:
                    # Its status would say that the request has not run.
                    raise TransportError(f"{error}, and cannot resume. {refusal}") from None

    async def _error_in(self, response: HTTPResponse) -> codec.ErrorResponse | None:
        status, outgoing, error = response.status, self.outgoing, await super()._error_in(response)
        code, is_named = (error.error.code, error.id == outgoing.id) if error else (None, False)
        is_gone = status == 404 or (status == 400 and _NO_SESSION.search(await response.start()))
        if (
            is_gone
            and SESSION in self.headers
            and not (is_named and code == errors.METHOD_NOT_FOUND)
        ):
            if "authorization" in outgoing.headers:
                await self._session.ping()  # Servers hide one user's session from another so.
                raise AuthError("A legacy session serves one user, so connect once for each")
            raise SessionLost("The server has ended the session", may_have_run=False)
        # An HTTP+SSE server may refuse `initialize` here too, and it will not have read the id.
        may_be_old = outgoing.method == "initialize" and code != errors.UNSUPPORTED_VERSION
        return None if may_be_old and not is_named else error


class Standalone(Inbox):
    """The GET stream, on which the server speaks of its own accord.

    Those who watch share it, and it closes when the last one leaves.
    """

    def __init__(self, session: LegacySession) -> None:
        super().__init__(session.origin, session.headers)
        self._opened, self._ended = trio.Event(), trio.Event()
        self._opening_deadline = trio.current_time() + _OPENING_TIME
        self._error: MCPError | None = None
        self._watchers = 0
        self.scope = trio.CancelScope()
        self._connection.nursery.start_soon(self._run, session)

    async def wait_until_open(self) -> None:
        if not self._opened.is_set():
            with trio.move_on_at(self._opening_deadline):
                await self._opened.wait()

    async def watch(self, task_status: trio.TaskStatus[None]) -> None:
        self._watchers += 1
        try:
            await self.wait_until_open()
            if not self._ended.is_set():
                task_status.started()
                await self._ended.wait()
            raise copy(self._error or self._connection.failure or SessionLost("The session ended"))
        finally:
            self._watchers -= 1
            if not self._watchers:
                self.scope.cancel()

    async def _run(self, session: LegacySession) -> None:
        turns.needs_turn.set(False)
        source = EventSource(self._origin, self.headers)
        try:
            with self.scope:
                try:
                    await self._follow(source)
                except HTTPError as error:
                    if error.status in (400, 404):  # for a lost session, or for no such route
                        await session.check()
                    raise
        except MCPError as error:
            self._error = error
            if isinstance(error, HTTPError) and error.status in (404, 405):
                self._error = lacking(f"of sending changes: its GET gives HTTP {error.status}")
            elif not (is_final(error) or isinstance(error, SessionLost)):
                self._connection.warn(f"The server's own messages no longer arrive. {error}")
        finally:
            self.scope.cancel()
            self._opened.set()
            self._ended.set()
            await source.aclose()

    async def _follow(self, source: EventSource) -> None:
        await source.keep_trying()
        self._opened.set()
        while True:
            try:
                events = await source.receive()
            except TransportError as error:
                await source.keep_trying(error)
                if not source.parser.last_event_id:
                    self._connection.on_change(None)
                continue
            for event in events:
                if event.type == "message":
                    await self.take(event.data)
