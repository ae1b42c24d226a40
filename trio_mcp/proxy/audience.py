"""A proxy's client side: requests go on as they came, and what comes back finds its client.

On a shared wire, logs, notifications and a legacy server's questions name no request. They are
passed on only where they cannot reach the wrong client.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakSet

import trio
from msgspec import Raw
from msgspec.structs import replace

from .. import codec, types
from .._protocol import revisions
from .._protocol.changes import Change
from .._protocol.revisions import Revision
from ..client import rounds
from ..client.abandoned import Abandoned
from ..client.answers import QUESTIONS, Answers
from ..client.client import Client
from ..client.connection import Connection
from ..client.exchange import Caller, parse_result
from ..client.options import Options
from ..errors import INTERNAL_ERROR, DecodeError, RPCError
from ..server.context import SEVERITY, RequestContext
from ..server.session import Session

# Notifications kept for a legacy session that does not read them. Later ones are dropped.
_MAX_UNREAD = 1000
# What a modern request says of its client, which a legacy server would not understand.
_OF_THE_HOP = (
    revisions.PROTOCOL_VERSION,
    revisions.CLIENT_INFO,
    revisions.CLIENT_CAPABILITIES,
    revisions.LOG_LEVEL,
)


class Passage(Caller):
    """One request on its way through."""

    def __init__(self, ctx: RequestContext) -> None:
        super().__init__(None, ctx)
        self.ctx = ctx
        #: The server's questions that are open at the client, each with its end.
        self.questions: dict[trio.CancelScope, trio.Event] = {}

    async def receive(self, connection: Connection, notification: codec.Notification) -> None:
        with suppress(DecodeError):
            await self.tell(notification.method, codec.parse(notification.params, types.JSONObject))

    async def tell(self, method: str, params: types.JSONObject) -> None:
        if method == "notifications/progress":
            if (token := self.ctx.known_meta.progress_token) is not None:
                await self.ctx.notify(method, params | {"progressToken": token})
        elif _is_wanted(method, params, self.ctx.log_level):
            await self.ctx.notify(method, params)


class _Notice(Change, frozen=True, eq=False, kw_only=True):
    """Any notification, for a legacy session's queue of changes. Equal ones are not merged."""

    message: codec.Notification

    def notification(self, subscription_id: types.RequestId | None) -> codec.Notification:
        return self.message


class Audience:
    """The clients of a proxy. An `exclusive` one has only the process that started it."""

    def __init__(self, exclusive: bool) -> None:
        self.exclusive = exclusive
        self.passages: dict[RequestContext, Passage] = {}
        self._abandoned = Abandoned()
        self.sessions: WeakSet[Session] = WeakSet()
        #: The handshake of an exclusive legacy client, which can be asked at any time.
        self.home: RequestContext | None = None
        self.initialized = trio.Event()

    async def forward(self, ctx: RequestContext, client: Client) -> Any:
        """Send a request on. What the server says meanwhile may be meant for its sender."""
        link, method, params = client._link, ctx.method, ctx.params
        revision = link.greeting.revision
        if ctx.revision.modern and not revision.modern:
            params.pop("inputResponses", None)
            for key in _OF_THE_HOP:
                params["_meta"].pop(key, None)
        self.passages[ctx] = passage = Passage(ctx)
        try:
            try:
                if revision is ctx.revision:
                    result: Any = await link.request(method, params, passage)
                else:
                    parse = partial(parse_result, kind=types.JSONObject, method=method)
                    result = (await rounds.see_through(link, method, params, passage, parse))[0]
            finally:
                # What came before the result or the error would later be taken for everybody's.
                await link.connection.backlog.catch_up()
            # This request may be carrying the question of another.
            while passage.questions and len(self.passages) > 1:
                await next(iter(passage.questions.values())).wait()
            return result
        except trio.Cancelled:
            self._abandoned.add(ctx.sender)
            raise
        finally:
            del self.passages[ctx]
            for scope in passage.questions:
                scope.cancel()

    def candidates(self) -> Iterator[Passage]:
        """The requests in flight, newest first, if they are known to be of one client."""
        senders = (ctx.sender for ctx in self.passages)
        first = next(senders, None)
        if self.exclusive or (
            all(sender == first for sender in senders) and not self._abandoned.by_other_than(first)
        ):
            yield from reversed(self.passages.values())

    async def tell(self, method: str, params: types.JSONObject) -> None:
        if passage := next(self.candidates(), None):
            await passage.tell(method, params)
        elif not self.passages and (self.exclusive or not self._abandoned.by_other_than(None)):
            notice = _Notice("tools", message=codec.Notification(method, Raw(codec.encode(params))))
            for session in self.sessions:
                has_room = len(session.listener.unread) < _MAX_UNREAD and not session.closed
                if has_room and _is_wanted(method, params, session.log_level):
                    session.listener.put(notice)


def _is_wanted(method: str, params: types.JSONObject, level: types.LoggingLevel | None) -> bool:
    if method != "notifications/message":
        return True
    return level is not None and SEVERITY.get(str(params.get("level")), 0) >= SEVERITY[level]


class Relay(Answers):
    """Speaks for the audience, and passes the server's questions on to it."""

    def __init__(self, options: Options, audience: Audience) -> None:
        super().__init__(options)
        self._audience = audience

    def meta(self, revision: Revision, forward_to: Any) -> types.JSONObject:
        """A request speaks for the client that sent it, not for the proxy."""
        if (ctx := forward_to) is None:
            return super().meta(revision, None)
        meta: types.JSONObject = {revisions.PROTOCOL_VERSION: revision.version}
        if not ctx.revision.modern:
            # We see a task through on the client's behalf.
            declared = ctx.client_capabilities
            extensions = {**(declared.extensions or {}), revisions.TASKS: {}}
            meta[revisions.CLIENT_CAPABILITIES] = replace(declared, extensions=extensions)
            meta[revisions.CLIENT_INFO] = ctx.client_info or self.info
            meta[revisions.LOG_LEVEL] = ctx.log_level or "info"
        return meta

    async def to_request(self, request: codec.Request, revision: Revision, forward_to: Any) -> Any:
        audience = self._audience
        if audience.home is not None:
            await audience.initialized.wait()
            return await self._ask(request, revision, audience.home)
        able = (r for r in audience.candidates() if r.ctx.asker or not r.ctx.revision.modern)
        if passage := audience.passages.get(forward_to) or next(able, None):
            with trio.CancelScope() as scope:
                passage.questions[scope] = ended = trio.Event()
                try:
                    return await self._ask(request, revision, passage.ctx)
                finally:
                    del passage.questions[scope]
                    ended.set()
        raise RPCError(INTERNAL_ERROR, "The proxy cannot tell which of its clients to ask")

    async def _ask(self, request: codec.Request, revision: Revision, ctx: RequestContext) -> Any:
        try:
            if ctx.revision.modern or (
                request.method in QUESTIONS and ctx.revision is not revision
            ):
                return await super().to_request(request, revision, ctx)
            response = await ctx.exchange.ask(request.method, request.params)
        except RPCError as error:
            raise RPCError(error.code, error.message, error.data) from None
        if isinstance(response, codec.ErrorResponse):
            raise RPCError(response.error.code, response.error.message, response.error.data)
        return response.result
