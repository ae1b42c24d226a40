"""Streamable HTTP as a client's transport. It picks each request's era, and gives it its turn."""

from copy import copy
from functools import partial

import trio

from ... import codec, types
from ..._protocol.headers import VERSION, Bindings, find_bindings, mirror
from ..._protocol.revisions import PROTOCOL_VERSION
from ..._stream.pending import Answer, Outgoing, unsent
from ...errors import AuthError, HTTPError, TransportError
from ..transport import Headers
from ..wire import WireTransport
from . import turns
from .fallback import run_fallback
from .legacy import LegacyPost, LegacySession
from .origin import Origin
from .post import OldTransport, Post


class Streamable:
    # A legacy server refuses the probe with a status, so silence mostly means a slow one.
    probe_timeout = 30.0
    outlives_server = True

    def __init__(self, origin: Origin) -> None:
        self._origin, self._connection = origin, origin.connection
        self.session = LegacySession(origin)
        self._posts: set[Post] = set()
        self._turns = turns.Turns()

    @property
    def session_id(self) -> str | None:
        return self.session.id if self._connection.revision and not self._modern_headers() else None

    async def request(self, outgoing: Outgoing) -> Answer:
        if outgoing.method == "initialize":
            return await self._initialize(outgoing)
        if headers := self._modern_headers(outgoing):
            post = Post(self._origin, outgoing, headers)
        else:
            post = LegacyPost(self.session, outgoing)
        return await self._turns.take(lambda _: self._run(post), outgoing)

    async def notify(self, notification: codec.Notification) -> None:
        await self._origin.notify(self._headers_for(notification), codec.encode(notification))

    def post(self, message: codec.Request | codec.Notification, headers: Headers) -> None:
        self._origin.notify_soon({**headers, **self._headers_for(message)}, codec.encode(message))

    async def watch(self, task_status: trio.TaskStatus[None]) -> None:
        if self._connection.failure is not None:
            raise unsent(self._connection.failure)
        await self.session.watch(task_status)

    def bindings_of(self, tool: types.Tool) -> Bindings:
        # Few tools have any, and a search in C is far quicker than a walk.
        may_have = self._modern_headers() and b"x-mcp-header" in codec.encode(tool.input_schema)
        return find_bindings(tool.input_schema) if may_have else {}

    def stop(self) -> None:
        """Withdraw and fail the requests in flight, and leave a short time for the notices."""
        while self._posts:
            (post := self._posts.pop()).withdraw()
            post.fail(self._connection.failure or TransportError("The connection closed"))
        self.session.stop_watching()
        self._origin.stop()

    async def _initialize(self, outgoing: Outgoing) -> Answer:
        self.session.stop_watching()
        self.session.id = None
        try:
            return await self._run(LegacyPost(self.session, outgoing))
        except (HTTPError, OldTransport) as error:
            if self._origin.is_stopped or getattr(error, "status", 405) not in (400, 404, 405):
                raise
            try:
                fallback = await self._origin.last_words.start(run_fallback, self._origin)
            except TransportError:
                raise error from None
        assert isinstance(fallback, WireTransport)
        fallback.request = partial(self._turns.take, fallback.request)
        self._connection.transport = fallback  # It takes our place from here on.
        return await fallback.request(outgoing)

    async def _run(self, post: Post) -> Answer:
        if post.may_be_asked:
            # A server may ask on the standalone stream, which is lost unless that is open.
            while self._connection.will_watch:
                await trio.lowlevel.checkpoint()
            if self.session.standalone is not None:
                await self.session.standalone.wait_until_open()
        if self._connection.failure is not None:
            raise unsent(self._connection.failure)
        self._posts.add(post)
        try:
            with post.scope:
                answer = await post.run()
                self._posts.discard(post)
                return answer
            raise copy(post.failure or AssertionError())
        except (TransportError, AuthError) as error:
            if isinstance(error, HTTPError | AuthError) or not error.may_have_run:
                self._posts.discard(post)
            raise
        finally:
            if post in self._posts:
                self._posts.remove(post)
                post.withdraw()

    def _modern_headers(self, outgoing: Outgoing | None = None) -> Headers:
        """None at all in the legacy era."""
        if (revision := self._connection.revision) is not None:
            return {VERSION: revision.version} if revision.modern else {}
        if outgoing and outgoing.method == "server/discover":
            return {VERSION: outgoing.params["_meta"][PROTOCOL_VERSION]}
        return {}

    def _headers_for(self, message: codec.Request | codec.Notification) -> Headers:
        if headers := self._modern_headers():
            params = codec.parse(codec.encode(message.params))
            return {**headers, **mirror(message.method, params or {}, {})}
        return self.session.headers
