"""The MCP endpoint: reads a request's message and headers, and passes it to its era."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Awaitable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
import trio

from ... import codec, types
from ..._protocol import headers, revisions
from ..._protocol.failures import parse_params
from ..._protocol.revisions import PROTOCOL_VERSION, REVISIONS
from ...errors import HEADER_MISMATCH, AuthError, DecodeError, RPCError
from ..runtime import Runtime
from ..session import Session
from .legacy import Incoming, Sessions
from .modern import ModernExchange
from .settings import Settings
from .streams import Pacer
from .web import EVENTS, Refusal, Reply, Request

if TYPE_CHECKING:
    from ...auth.guard import Guard

_LEGACY_VERSIONS = {version for version, revision in REVISIONS.items() if not revision.modern}
ALLOW = [(b"allow", b"GET, POST, DELETE")]


class _Meta(msgspec.Struct, gc=False):
    version: str | None = msgspec.field(default=None, name=PROTOCOL_VERSION)


class _Mirrored(msgspec.Struct, gc=False, rename="camel"):
    """The params that headers repeat. Judging their types is left to the method."""

    meta: _Meta | None = msgspec.field(default=None, name="_meta")
    name: Any = None
    uri: Any = None
    task_id: Any = None


class Endpoint:
    def __init__(
        self, runtime: Runtime, nursery: trio.Nursery, settings: Settings, guard: Guard | None
    ) -> None:
        self.runtime = runtime
        self._server, self._guard = runtime.server, guard
        self._pacer = Pacer(nursery, settings.ping_interval)
        self._sessions = Sessions(runtime, settings, self._pacer)
        self._modern = Session(runtime)
        self._modern.is_shared = True

    def drain(self) -> None:
        """End the streams that would never end by themselves. Calls go on."""
        self._modern.close()
        for session in self._sessions.open.values():
            session.standalone.finish()

    def handle(self, request: Request, reply: Reply) -> Awaitable[None]:
        """Answer a POST, GET or DELETE, or raise `Refusal` before anything is written."""
        return (self._post if request.method == "POST" else self._get_or_delete)(request, reply)

    async def _get_or_delete(self, request: Request, reply: Reply) -> None:
        version = request.headers.get(headers.VERSION)
        has_session = headers.SESSION in request.headers and version not in REVISIONS
        if self._server.stateless or not (has_session or version in _LEGACY_VERSIONS):
            raise Refusal(405, "Without a session, this MCP endpoint takes POST.", None, ALLOW)
        _check_supported(version, None)
        session = self._sessions.find(request)
        if request.method == "DELETE":
            session.close()
            await reply.whole(200)
        elif EVENTS in request.accepts:
            await session.get(request, reply)
        else:
            raise Refusal(406, f"Accept must allow {EVENTS}.")

    def _post(self, request: Request, reply: Reply) -> Awaitable[None]:
        body = request.body.removeprefix(BOM_UTF8)
        try:
            message = codec.decode(body)
        except DecodeError as error:
            return self._post_other(body, error, request, reply)
        version = request.headers.get(headers.VERSION)
        is_modern = version is not None and version not in _LEGACY_VERSIONS
        if isinstance(message, codec.Request):
            if (stated := self._admit(message, request, is_modern)) is None:
                if message.method == "initialize":
                    return self._sessions.initialize(message, request, reply)
                _check_supported(version, message.id)
            if is_modern or stated is not None:
                exchange = ModernExchange(message, request, reply, self._pacer)
                return exchange.serve(self._modern.handle)
        elif is_modern:
            _check_supported(version, None)
            if not isinstance(message, codec.Notification):
                raise Refusal(400, f"A client of revision {version} sends no responses.")
            with suppress(DecodeError):
                self._modern.notified(message, request.user)
            return reply.whole(202)
        return self._sessions.find(request).post([message], False, request, reply)

    async def _post_other(
        self, body: bytes, error: DecodeError, request: Request, reply: Reply
    ) -> None:
        """Serve a batch, if the body is one and the session may send it. Refuse anything else."""
        refusal = Refusal(400, RPCError(error.code, str(error)), error.id)
        try:
            session = self._sessions.find(request)
            if error.is_response:
                session.unreadable(error)
            lines = codec.split_batch(body) if session.revision and session.revision.batches else []
        except (Refusal, DecodeError):
            lines = []
        if not lines or len(lines) > self.runtime.limits.max_calls:
            raise refusal
        messages: list[Incoming] = []
        for line in lines:
            try:
                messages.append(message := codec.decode(line))
            except DecodeError as bad:
                messages.append(bad)
                continue
            if isinstance(message, codec.Request):
                if message.method == "initialize":
                    raise Refusal(400, "`initialize` cannot be part of a batch.", message.id)
                self._admit(message, request, False)
        await session.post(messages, True, request, reply)

    def _admit(self, message: codec.Request, request: Request, is_modern: bool) -> str | None:
        """Check a request's scopes and headers, and return the version that its body states."""
        method, fields = message.method, request.headers
        try:
            params = parse_params(message.params, _Mirrored)
            name = params.name if isinstance(params.name, str) else None
            if self._guard is not None:
                scopes = self._server.required_scopes(method, name)
                self._guard.authorize(request.user, scopes, *request.urls)
            if (version := params.meta and params.meta.version) is None:
                return None
            if version != fields.get(headers.VERSION):
                raise headers.mismatch(headers.VERSION, fields.get(headers.VERSION), version)
            if version not in REVISIONS:
                _check_supported(version, message.id)
            tool = self._server.tools.get(name) if name and method == "tools/call" else None
            if (
                tool
                and (bindings := tool.header_bindings)
                and self._server.shows(tool, request.user)
            ):
                headers.check(fields, method, parse_params(message.params, dict), bindings)
            else:
                values = {"name": name, "uri": params.uri, "taskId": params.task_id}
                headers.check(fields, method, values, {})
        except AuthError as error:
            raise Refusal.challenge(error) from None
        except RPCError as error:
            if not (is_modern or headers.SESSION not in fields or error.code == HEADER_MISMATCH):
                return None  # the session answers malformed params itself, with status 200
            raise Refusal(400, error, message.id) from None
        return version


def _check_supported(version: str | None, id: types.RequestId | None) -> None:
    if version is not None and version not in REVISIONS:
        raise Refusal(400, revisions.unsupported(version), id)
