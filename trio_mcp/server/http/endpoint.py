"""The MCP endpoint: reads a request's message and headers, and passes it to its era."""

from codecs import BOM_UTF8
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial

import trio

from ... import codec
from ..._protocol import batches, headers, revisions
from ..._protocol.failures import parse_params
from ..._protocol.revisions import REVISIONS
from ...auth.guard import Guard
from ...errors import DecodeError, RPCError
from ..context import CommonParams, read_known_params
from ..runtime import Runtime
from .legacy import BatchItem, Sessions
from .modern import ModernExchange, SharedSession
from .settings import Settings
from .watcher import Watcher
from .web import EVENTS, HTTPRequest, Refusal

_LEGACY_VERSIONS = {version for version, revision in REVISIONS.items() if not revision.modern}
ALLOW = [(b"allow", b"GET, POST, DELETE")]


class Endpoint:
    is_stopping = False

    def __init__(
        self, runtime: Runtime, nursery: trio.Nursery, settings: Settings, guard: Guard | None
    ) -> None:
        self.runtime = runtime
        self._server, self._guard = runtime.server, guard
        self._watcher = Watcher(nursery, settings.ping_interval)
        self._sessions = Sessions(runtime, settings, self._watcher)
        self._modern = SharedSession(runtime)

    async def authenticate(self, request: HTTPRequest) -> None:
        if self._guard is not None:
            header = request.headers.get("authorization")
            request.user = await self._guard.authenticate(header, request.urls)

    async def drain_on(self, stop: trio.Event) -> None:
        """Once `stop` is set, end the streams that would never end by themselves. Calls go on."""
        await stop.wait()
        self.is_stopping = True
        self._modern.close()
        for session in self._sessions.open.values():
            session.standalone.finish()
        # The runner waits for its own connections, and knows nothing of relayed requests.
        with trio.move_on_after(self._sessions.settings.shutdown_timeout):
            while self.runtime.worker.tunnels:
                await self.runtime.worker.tunnel_ended.park()

    def handle(self, request: HTTPRequest) -> Awaitable[None]:
        """Answer a POST, GET or DELETE, or raise `Refusal` or `AuthError` before writing."""
        if request.method != "POST":
            return self._get_or_delete(request)
        try:
            message = codec.decode(request.body.removeprefix(BOM_UTF8))
        except DecodeError as error:
            return self._post_batch(error, request)
        version = request.headers.get(headers.VERSION)
        is_modern = version is not None and version not in _LEGACY_VERSIONS
        if isinstance(message, codec.Request):
            return self._post_request(message, is_modern, request)
        if not is_modern:
            return self._sessions.find(request).post([message], request)
        _check_supported(request)
        if not isinstance(message, codec.Notification):
            raise Refusal(400, f"A client of revision {version} sends no responses.")
        with suppress(DecodeError):
            self._modern.notified(message, request.user)
        return request.respond(202)

    async def _get_or_delete(self, request: HTTPRequest) -> None:
        version = request.headers.get(headers.VERSION)
        has_session = headers.SESSION in request.headers and version not in REVISIONS
        if self._server.stateless or not (has_session or version in _LEGACY_VERSIONS):
            raise Refusal(405, "Without a session, this MCP endpoint takes POST.", None, ALLOW)
        _check_supported(request)
        session = self._sessions.find(request)
        if request.method == "DELETE":
            session.close()
            await request.respond(200)
        elif EVENTS in request.accepts:
            await session.get(request)
        else:
            raise Refusal(406, f"Accept must allow {EVENTS}.")

    def _post_request(
        self, message: codec.Request, is_modern: bool, request: HTTPRequest
    ) -> Awaitable[None]:
        params = self._admit(message, request, is_modern)
        if message.method == "initialize" and not (params and params.meta and params.meta.version):
            return self._sessions.initialize(message, request)
        _check_supported(request, message)
        if not is_modern:
            return self._sessions.find(request).post_request(message, params, request)
        exchange = ModernExchange(message, request, self._watcher)
        return exchange.serve(partial(self._modern.handle, params=params))

    def _post_batch(self, error: DecodeError, request: HTTPRequest) -> Awaitable[None]:
        """A body that is no single message is refused, unless it is a batch and may be one."""
        refusal = Refusal(400, RPCError(error.code, str(error)), error.id)
        try:
            session = self._sessions.find(request)
        except Refusal:
            raise refusal from None
        if error.is_response:
            session.unreadable(error)
        lines = batches.split(request.body, session.revision)
        if not 0 < len(lines) <= self.runtime.limits.max_calls:
            raise refusal
        return session.post([self._item(line, request) for line in lines], request)

    def _item(self, line: bytes, request: HTTPRequest) -> BatchItem:
        try:
            message = codec.decode(line)
        except DecodeError as error:
            return error
        if isinstance(message, codec.Request):
            if message.method == "initialize":
                raise Refusal(400, "`initialize` cannot be part of a batch.", message.id)
            self._admit(message, request, is_modern=False)
        return message

    def _admit(
        self, message: codec.Request, request: HTTPRequest, is_modern: bool
    ) -> CommonParams | None:
        """Check a request's scopes and headers, and return its params unless they are malformed."""
        method = message.method
        try:
            params = read_known_params(message)
        except RPCError as error:
            if not is_modern and (headers.SESSION in request.headers or self._server.stateless):
                return None  # the session answers these itself, with status 200
            _check_supported(request, message)
            raise Refusal(400, error, message.id) from None
        try:
            if self._guard is not None:
                scopes = self._server.required_scopes(method, params.subject(method))
                self._guard.authorize(request.user, scopes, request.urls)
            if params.meta and params.meta.version is not None:
                self._check_headers(message, params, params.meta.version, request)
        except RPCError as error:
            raise Refusal(400, error, message.id) from None
        return params

    def _check_headers(
        self, message: codec.Request, params: CommonParams, version: str, request: HTTPRequest
    ) -> None:
        method, fields, name = message.method, request.headers, getattr(params, "name", None)
        if version != fields.get(headers.VERSION):
            raise headers.mismatch(headers.VERSION, fields.get(headers.VERSION), version)
        if version in _LEGACY_VERSIONS or version not in REVISIONS:
            raise revisions.unsupported(version)
        tool = self._server.tools.get(name) if name and method == "tools/call" else None
        scopes = request.user.scopes if request.user else self._modern.anonymous_scopes
        if tool and tool.header_bindings and self._server.shows(tool, scopes):
            headers.check(fields, method, parse_params(message.params, dict), tool.header_bindings)
        else:
            values = {"name": name, "uri": getattr(params, "uri", None), "taskId": params.task_id}
            headers.check(fields, method, values, {})


def _check_supported(request: HTTPRequest, message: codec.Request | None = None) -> None:
    if (version := request.headers.get(headers.VERSION)) is not None and version not in REVISIONS:
        raise Refusal(400, revisions.unsupported(version), message.id if message else None)
