"""One client, as a server sees it. Every request enters at `Session.handle`.

A modern request stands alone, so a session holds little but what a legacy handshake settled.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from .. import codec, types
from .._protocol import revisions
from .._protocol.changes import Change
from .._protocol.revisions import LEGACY, REVISIONS, Revision
from .._stream.exchange import Exchange
from ..errors import (
    PARSE_ERROR,
    UNSUPPORTED_VERSION,
    DecodeError,
    InvalidParamsError,
    RPCError,
)
from .context import Head, Invocation, Meta, RequestContext
from .listeners import Listener
from .runtime import Runtime

T = TypeVar("T")
_NO_META = Meta()
_MODERN = {version: revision for version, revision in REVISIONS.items() if revision.modern}
_read_invocation = msgspec.json.Decoder(Invocation).decode


class Session:
    revision: Revision | None = None
    client_info: types.Implementation | None = None
    capabilities = types.ClientCapabilities()
    log_level: types.LoggingLevel | None = "info"

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.server = runtime.server
        #: The legacy era's one subscription, and the modern ones that are open.
        self.listener = runtime.listeners.open(())
        self.subscriptions: set[Listener] = set()
        self.closed = False

    async def handle(self, exchange: Exchange) -> Any:
        request = exchange.request
        head: Head
        if request.method not in revisions.ASKING:
            head = read_params(request, Head)
        else:
            try:
                head = _read_invocation(request.params or b"{}")
            except (msgspec.DecodeError, RecursionError):
                self._revision_for(request.method, read_params(request, Head).meta or _NO_META)
                head = read_params(request, Invocation)
        meta = head.meta or _NO_META
        revision = _MODERN.get(meta.version)  # type: ignore[arg-type]
        if revision is None or meta.capabilities is None:
            revision = self._revision_for(request.method, meta)
        server, runtime = self.server, self.runtime
        runtime.requests += 1
        runtime.in_flight += 1
        try:
            result = await server.dispatch(RequestContext(self, exchange, revision, head, meta))
        finally:
            runtime.in_flight -= 1
        return revision.result(request.method, result, server.result_meta)

    def notified(self, notification: codec.Notification, user: Any = None) -> None:
        """Take a notification other than the cancellation of a request in flight."""
        if notification.method == "notifications/cancelled":
            meta = codec.parse(notification.params, types.NotificationParams).meta or {}
            if isinstance(state := meta.get(revisions.CANCEL_SUSPENDED), str):
                self.runtime.calls.cancel(state, user and user.key)
        self.server.notified(notification)

    def stray(self, line: bytes, problem: DecodeError | types.Error) -> bool:
        return True

    def initialize(self, params: types.InitializeRequestParams) -> Revision:
        asked = REVISIONS.get(params.protocol_version)
        self.revision = LEGACY if asked is None or asked.modern else asked
        self.capabilities = self.revision.client_capabilities(params.capabilities)
        self.client_info = params.client_info
        self.listener.drop(self.listener.wanted)
        self.listener.want([Change("tools"), Change("prompts"), Change("resources")])
        return self.revision

    async def send_changes(self, send: Callable[[bytes], Awaitable[object]]) -> None:
        """Carry a legacy client's change notifications until the session closes."""
        async for change in self.listener:
            await send(codec.encode(change.notification(None)))

    def close(self) -> None:
        """End the subscriptions. Each modern one is then answered, which is its graceful end."""
        self.closed = True
        for listener in (self.listener, *self.subscriptions):
            listener.close()

    def _revision_for(self, method: str, meta: Meta) -> Revision:
        if meta.version is not None and meta.version not in _MODERN:
            data = {"supported": list(REVISIONS), "requested": meta.version[:200]}
            raise RPCError(UNSUPPORTED_VERSION, "Unsupported protocol version", data)
        if meta.version is not None and meta.capabilities is not None:
            return _MODERN[meta.version]
        if meta.version is None and (self.revision or method in ("initialize", "ping")):
            return self.revision or LEGACY
        raise InvalidParamsError(
            f"`_meta` needs {revisions.PROTOCOL_VERSION} and {revisions.CLIENT_CAPABILITIES}; "
            "a client of an earlier revision sends `initialize` first"
        )


def read_params(request: codec.Request, kind: type[T]) -> T:
    try:
        return codec.parse(request.params, kind)
    except DecodeError as error:
        if error.code == PARSE_ERROR:
            raise RPCError(PARSE_ERROR, str(error)) from None
        raise InvalidParamsError(f"Invalid params: {error!s:.500}") from None
