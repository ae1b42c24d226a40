"""One client, as a server sees it. Every request enters at `Session.handle`.

A modern request stands alone, so a session holds little but what a legacy handshake settled.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .. import codec, types
from .._listeners import Listener
from .._protocol import changes, revisions
from .._protocol.failures import parse_params
from .._protocol.revisions import LEGACY, REVISIONS, Revision
from .._stream.exchange import Exchange
from ..auth.user import User
from ..errors import DecodeError, InvalidParamsError
from .context import CommonParams, KnownMeta, RequestContext, read_known_params
from .runtime import Runtime

_NO_META = KnownMeta()
_MODERN = {version: revision for version, revision in REVISIONS.items() if revision.modern}


class Session:
    #: Over HTTP nothing ties two modern requests together, so all clients share one session.
    is_shared = False
    #: The scopes of a caller who is no user. Whoever starts a stdio server has them all.
    anonymous_scopes: frozenset[str] | None = None
    #: Those with which it last subscribed. A URI may get a resource that needs others.
    listener_scopes: frozenset[str] | None = None
    revision: Revision | None = None
    client_info: types.Implementation | None = None
    capabilities = types.ClientCapabilities()
    log_level: types.LoggingLevel | None = "info"

    def __init__(self, runtime: Runtime, user: User | None = None) -> None:
        self.runtime = runtime
        self.server = runtime.server
        #: Who is at the other end, on a transport whose requests carry no credentials.
        self.user = user
        #: The legacy era's one subscription.
        self.listener = Listener(runtime.listeners)
        self._held = {self.listener}
        self.closed = False

    async def handle(self, exchange: Exchange, params: CommonParams | None = None) -> Any:
        """`params` are those from `read_known_params`, if the transport has needed them already."""
        request = exchange.request
        try:
            params = params or read_known_params(request)
        except InvalidParamsError:
            # A version that we lack is the better reason, since its params may be different.
            common = parse_params(request.params, CommonParams)
            self._revision_for(request.method, common.meta or _NO_META)
            raise
        meta = params.meta or _NO_META
        revision = _MODERN.get(meta.version or "")
        if revision is None or meta.capabilities is None:
            revision = self._revision_for(request.method, meta)
        server, runtime = self.server, self.runtime
        runtime.requests += 1
        runtime.in_flight += 1
        try:
            result = await server.dispatch(RequestContext(self, exchange, revision, params, meta))
        finally:
            runtime.in_flight -= 1
        return revision.result(request.method, result, server.result_meta)

    def notified(self, notification: codec.Notification, user: User | None = None) -> None:
        """Take a notification other than the cancellation of a request in flight."""
        if notification.method == "notifications/cancelled":
            meta = codec.parse(notification.params, types.NotificationParams).meta or {}
            state, user = meta.get(revisions.CANCEL_SUSPENDED), user or self.user
            call = self.runtime.suspended.get(state) if isinstance(state, str) else None
            if call and call.ctx.owner == (user and user.key):
                call.scope.cancel()
        self.server.notified(notification)

    def stray(self, line: bytes, problem: DecodeError | types.Error) -> bool:
        return True

    def initialize(self, params: types.InitializeRequestParams) -> Revision:
        asked = REVISIONS.get(params.protocol_version)
        self.revision = LEGACY if asked is None or asked.modern else asked
        self.capabilities = self.revision.client_capabilities(params.capabilities)
        self.client_info = params.client_info
        self.listener.drop(self.listener.wanted)
        self.listener.want(changes.OF_LISTS)
        return self.revision

    async def send_changes(self, send: Callable[[bytes], Awaitable[object]]) -> None:
        """Carry a legacy client's change notifications until the session closes."""
        async for change in self.listener:
            if not self.server.hides(change.uri, self.listener_scopes):
                await send(codec.encode(change.notification(None)))

    @contextmanager
    def holding(self, listener: Listener) -> Iterator[Listener]:
        """Close `listener` at the end of the block, or with the session if that is sooner."""
        self._held.add(listener)
        try:
            if self.closed:
                listener.close()
            yield listener
        finally:
            self._held.remove(listener)
            listener.close()

    def close(self) -> None:
        """End the subscriptions. Each modern one is then answered, which is its graceful end."""
        self.closed = True
        for listener in self._held:
            listener.close()

    def _revision_for(self, method: str, meta: KnownMeta) -> Revision:
        if meta.version is None:
            if self.revision or method in ("initialize", "ping"):
                return self.revision or LEGACY
        elif meta.version not in _MODERN:
            raise revisions.unsupported(meta.version)
        elif meta.capabilities is not None:
            return _MODERN[meta.version]
        raise InvalidParamsError(
            f"`_meta` needs {revisions.PROTOCOL_VERSION} and {revisions.CLIENT_CAPABILITIES}; "
            "a client of an earlier revision sends `initialize` first"
        )
