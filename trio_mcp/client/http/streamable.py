"""Streamable HTTP: each request is a POST, and its response is the answer or a stream to it."""

import re
from codecs import BOM_UTF8
from contextlib import suppress
from copy import copy
from itertools import count
from typing import Any

import trio

from ... import codec, types
from ..._protocol.headers import SESSION, VERSION, Bindings, find_bindings, mirror
from ..._protocol.revisions import PROTOCOL_VERSION
from ..._protocol.sse import Event
from ..._stream.pending import Answer, Outgoing, unsent
from ...errors import (
    METHOD_NOT_FOUND,
    UNSUPPORTED_VERSION,
    AuthError,
    DecodeError,
    HTTPError,
    MCPError,
    ProtocolError,
    TransportError,
)
from ..backoff import Backoff
from ..connection import Connection
from ..transport import Headers, SessionLost
from ..wire import WireTransport
from . import turns
from .endpoint import Endpoint
from .fallback import run_fallback
from .inbox import Call, Inbox
from .reply import EVENTS, JSON, Reply
from .standalone import Standalone
from .stream import EventStream

_CLOSING_TIME = 2.0
# The official SDKs long said this with status 400, where the spec asks for 404.
_NO_SESSION = re.compile(rb"(?i)no valid session")


class _OldTransport(ProtocolError):
    """A POST was answered with the greeting of HTTP+SSE."""


class Streamable:
    # A legacy server refuses the probe with a status, so silence mostly means a slow one.
    probe_timeout = 30.0

    def __init__(self, endpoint: Endpoint, connection: Connection, last_words: trio.Nursery):
        self._endpoint, self._connection, self._last_words = endpoint, connection, last_words
        self._inbox = Inbox(connection, self._deliver)
        self._calls: set[Call] = set()
        self._turns = trio.Semaphore(turns.MAX_CALLS)
        self._session: Headers = {}
        self._standalone: Standalone | None = None
        self._lost_sessions = Backoff()
        self._own_ids = count(-1, -1)
        self._is_stopped = False

    @property
    def session_id(self) -> str | None:
        return self._common_headers().get(SESSION)

    async def request(self, outgoing: Outgoing) -> Answer:
        revision, headers = self._connection.revision, self._common_headers()
        is_modern = revision.modern if revision else outgoing.method == "server/discover"
        if revision is None and is_modern:
            headers = {VERSION: outgoing.params["_meta"][PROTOCOL_VERSION]}
        call = Call(outgoing, {**outgoing.headers, **headers}, is_modern)
        if outgoing.method == "initialize":
            return await self._initialize(call)
        if revision is None or outgoing.method in turns.FREE_METHODS or not turns.needs_turn.get():
            return await self._call(call)
        try:
            self._turns.acquire_nowait()
        except trio.WouldBlock:
            await self._turns.acquire()
        token = turns.needs_turn.set(False)
        try:
            return await self._call(call)
        finally:
            self._turns.release()
            turns.needs_turn.reset(token)

    async def notify(self, notification: codec.Notification) -> None:
        await self._deliver(self._headers_for(notification), codec.encode(notification))

    def post(self, message: codec.Request | codec.Notification, headers: Headers) -> None:
        self._post_soon({**headers, **self._headers_for(message)}, codec.encode(message))

    async def watch(self, task_status: trio.TaskStatus[None]) -> None:
        connection = self._connection
        if connection.failure is not None:
            raise unsent(connection.failure)
        if self._standalone is None or self._standalone.scope.cancel_called:
            headers, limit = self._common_headers(), connection.max_message_size
            stream = EventStream(self._endpoint, headers, limit)
            self._standalone = Standalone(stream, connection, self._inbox, self._check_session)
            self._lost_sessions.opened()
        await self._standalone.watch(task_status)

    def bindings_of(self, tool: types.Tool) -> Bindings:
        revision = self._connection.revision
        return find_bindings(tool.input_schema) if revision and revision.modern else {}

    def stop(self) -> None:
        """Withdraw and fail the calls in flight, and leave a short time for the notices."""
        for call in list(self._calls):
            self._withdraw(call)
            call.fail(self._connection.failure or TransportError("The connection closed"))
        if self._standalone is not None:
            self._standalone.scope.cancel()
        self._is_stopped = True
        self._last_words.cancel_scope.relative_deadline = _CLOSING_TIME

    async def end_session(self) -> None:
        if self._session:
            headers = {**self._common_headers(), **self._session}
            with trio.move_on_after(_CLOSING_TIME), suppress(MCPError):
                reply = await self._endpoint.send("DELETE", headers)
                await reply.aclose()

    async def _check_session(self) -> None:
        if not self._session:
            return
        try:
            await self._ping()
        except SessionLost:
            # Each new session opens a new stream, so one that is lost at once would start a loop.
            if (delay := self._lost_sessions.next_delay()) is None:
                raise TransportError("The server ends each session as soon as it begins") from None
            await trio.sleep(delay)
            raise

    async def _ping(self) -> None:
        """Raises `SessionLost` if the session is gone."""
        ping = Call(Outgoing(next(self._own_ids), "ping", {}), self._common_headers(), False)
        with trio.move_on_after(turns.NOTICE_TIME):
            await self._exchange(ping)

    async def _initialize(self, call: Call) -> Answer:
        if self._standalone is not None:
            self._standalone.scope.cancel()
        self._session = {}
        endpoint, connection = self._endpoint, self._connection
        try:
            return await self._call(call)
        except (HTTPError, _OldTransport) as error:
            if self._is_stopped or getattr(error, "status", 405) not in (400, 404, 405):
                raise
            try:
                fallback = await self._last_words.start(run_fallback, endpoint, connection)
            except TransportError:
                raise error from None
        assert isinstance(fallback, WireTransport)
        connection.transport = fallback  # It takes our place from here on.
        return await fallback.request(call.outgoing)

    async def _call(self, call: Call) -> Answer:
        if not call.is_modern:
            # A server may ask on the standalone stream, which is lost unless that is open.
            await trio.lowlevel.checkpoint()
            if self._standalone is not None:
                await self._standalone.wait_until_open()
        if self._connection.failure is not None:
            raise unsent(self._connection.failure)
        self._calls.add(call)
        try:
            with call.scope:
                answer = await self._exchange(call)
                self._calls.discard(call)
                return answer
            raise copy(call.failure or AssertionError())
        except (TransportError, AuthError) as error:
            if isinstance(error, HTTPError | AuthError) or not error.may_have_run:
                self._calls.discard(call)
            raise
        finally:
            if call in self._calls:
                self._withdraw(call)

    def _withdraw(self, call: Call) -> None:
        """Closing the response is all that a modern server needs. A legacy one gets a notice."""
        self._calls.remove(call)
        if not call.is_modern and (notice := call.outgoing.cancellation()):
            self._inbox.abandon(call)
            self._post_soon(call.headers, notice)

    async def _exchange(self, call: Call) -> Answer:
        connection, outgoing, headers = self._connection, call.outgoing, call.headers
        if call.is_modern:
            bindings = outgoing.bindings
            # Headers must agree with the JSON, whatever objects it was made from.
            params = codec.parse(outgoing.data)["params"] if bindings else outgoing.params
            headers = {**headers, **mirror(outgoing.method, params or {}, bindings)}
        if connection.tap is not None:
            connection.tap("sent", outgoing.data)
        reply = await self._endpoint.send("POST", headers, outgoing.data)
        is_ok = 200 <= reply.status < 300
        if is_ok and outgoing.method == "initialize" and SESSION.encode() in reply.headers:
            call.headers = self._session = {SESSION: reply.response.headers[SESSION]}
        if is_ok and reply.type == EVENTS:
            return await self._follow(call, reply)
        try:
            if not is_ok or reply.type != JSON or reply.status in (202, 204):
                return await self._refusal(call, reply)
            body = (await reply.read(connection.max_message_size)).removeprefix(BOM_UTF8)
        finally:
            await reply.aclose()
        if (answer := await self._inbox.take(body, call, call.headers)) is None:
            raise ProtocolError(f"HTTP {reply.status} holds no answer to the call: {body[:300]!r}")
        return answer

    async def _follow(self, call: Call, reply: Reply) -> Answer:
        connection = self._connection
        stream = EventStream(self._endpoint, call.headers, connection.max_message_size, reply)
        try:
            while True:
                for event in await self._next_events(call, stream):
                    if event.type == "endpoint" and connection.revision is None:
                        raise _OldTransport("The server speaks HTTP+SSE")
                    if event.type != "message":
                        continue
                    if answer := await self._inbox.take(event.data, call, call.headers):
                        if stream.reply is not None and connection.failure is None:
                            connection.nursery.start_soon(stream.reply.finish)
                            stream.reply = None
                        return answer
        finally:
            await stream.aclose()

    async def _next_events(self, call: Call, stream: EventStream) -> list[Event]:
        while True:
            try:
                return await stream.receive()
            except TransportError as error:
                if call.is_modern or not stream.parser.last_event_id:
                    raise
                try:
                    await stream.resume(error)
                except HTTPError as refusal:
                    # Its status would say that the request has not run.
                    raise TransportError(f"{error}, and cannot resume. {refusal}") from None

    async def _refusal(self, call: Call, reply: Reply) -> Answer:
        """The JSON-RPC error in a response that is not a success. Anything else is raised."""
        outgoing, message, body = call.outgoing, None, await reply.start()
        if reply.status == 202 and outgoing.method == "server/discover":
            raise ProtocolError("The server took the request for a notification")
        if reply.status in (400, 404):
            with suppress(DecodeError):
                message = codec.decode(body)
        answer = message if isinstance(message, codec.ErrorResponse) else None
        code, is_named = (answer.error.code, answer.id == outgoing.id) if answer else (None, False)
        is_gone = reply.status == 404 or (reply.status == 400 and _NO_SESSION.search(body))
        if is_gone and SESSION in call.headers and not (is_named and code == METHOD_NOT_FOUND):
            if "authorization" in outgoing.headers:
                await self._ping()  # Servers hide one user's session from another in this way.
                raise AuthError("A legacy session serves one user, so connect once for each")
            raise SessionLost("The server has ended the session", may_have_run=False)
        # An HTTP+SSE server may refuse `initialize` here too, and it will not have read the id.
        may_be_old = outgoing.method == "initialize" and code != UNSUPPORTED_VERSION
        if answer is None or (may_be_old and not is_named):
            raise await reply.error()
        if self._connection.tap is not None:
            self._connection.tap("received", body)
        return answer

    def _common_headers(self) -> Headers:
        if (revision := self._connection.revision) is None:
            return {}
        return {VERSION: revision.version, **({} if revision.modern else self._session)}

    def _headers_for(self, message: codec.Request | codec.Notification) -> Headers:
        revision, headers = self._connection.revision, self._common_headers()
        if revision and revision.modern:
            params: Any = codec.parse(codec.encode(message.params))
            return {**headers, **mirror(message.method, params or {}, {})}
        return headers

    async def _deliver(self, headers: Headers, data: bytes) -> None:
        if self._connection.tap is not None:
            self._connection.tap("sent", data)
        await self._endpoint.notify(headers, data)

    def _post_soon(self, headers: Headers, data: bytes) -> None:
        async def post() -> None:
            with suppress(MCPError):
                await self._deliver(headers, data)

        if not self._is_stopped:
            self._last_words.start_soon(post)
