"""One server, published again on another transport or in another era.

When both sides speak the same revision, results pass as the bytes that they came in, and so do
input rounds and tasks. Otherwise the proxy sees each call through, and the edges translate.
"""

from collections.abc import AsyncIterator, Awaitable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any, Literal, Unpack

import msgspec
import trio

from .. import codec, types
from .._concurrency import logger, open_nursery
from .._protocol.changes import Change
from .._protocol.revisions import ASKING, CANCEL_SUSPENDED, SERVER_INFO, TASKS
from ..client.client import Client
from ..client.connect import open_client
from ..client.options import Options, checked
from ..client.transport import Opener
from ..errors import DecodeError, MCPError
from ..pool.member import MAX_RESTARTS, Member
from ..server import calls, methods
from ..server.context import RequestContext
from ..server.server import Server
from .audience import Audience, Relay
from .front import Front, passed_on

_HANDSHAKES = ("initialize", "server/discover")
_OURS = {*_HANDSHAKES, "ping", "logging/setLevel", "subscriptions/listen"}
_OURS |= {"resources/subscribe", "resources/unsubscribe"}
EVERY_QUESTION = types.ClientCapabilities(
    types.ListCapability(list_changed=True),
    types.SamplingCapability(context={}, tools={}),
    types.ElicitationCapability(form={}, url={}),
)
# Seconds to wait for an exclusive client's first request before connecting without it.
_FIRST_REQUEST = 1.0


class Proxy(Front):
    """A `Server` that passes everything on to `target`, which it keeps running.

    An `exclusive` proxy has one client, as on stdio. A legacy server is then told that client's
    capabilities, and can ask it at any time.
    """

    def __init__(self, target: Opener, *, exclusive: bool, **options: Unpack[Options]) -> None:
        super().__init__("trio-mcp proxy", lifespan=self._connected)
        self._target, self._tap = target, options.get("on_wire")
        self._audience = audience = Audience(exclusive)
        self._options: Options = {"capabilities": EVERY_QUESTION, **checked(options)}
        # Without `on_log`, logs reach `on_notification` as they came.
        self._options.pop("on_log", None)
        self._options |= {"on_notification": audience.tell}
        self._options |= {"log_level": "debug", "on_wire": self._see}
        self._member = Member(self._connect, self._report, MAX_RESTARTS)
        self._asked, self._started = trio.Event(), trio.Event()
        #: The server's side of the handshake as it was sent, with any fields that we do not know.
        self._greeting: types.JSONObject = {}
        self.dispatch = self._dispatch

    @property
    def capabilities(self) -> types.ServerCapabilities:
        return self._member.client.capabilities

    async def owners(self, ctx: RequestContext, uris: list[str]) -> dict[str, list[Member]]:
        return {uri: [self._member] for uri in uris}

    def notified(self, notification: codec.Notification) -> None:
        method, params = notification.method, notification.params
        if method == "notifications/initialized":
            return self._audience.initialized.set()
        if self._member.state != "connected" or method == "notifications/progress":
            return
        link = self._member.client._link
        if method == "notifications/cancelled":
            # Its id means nothing upstream, or something else.
            meta = codec.parse(params, types.NotificationParams).meta or {}
            if CANCEL_SUSPENDED in meta:
                link.held.cancel_suspended(meta[CANCEL_SUSPENDED], {})
        elif not (method == "notifications/roots/list_changed" and link.greeting.revision.modern):
            link.transport.post(codec.Notification(method, params), {})

    @asynccontextmanager
    async def _connected(self, _: Server) -> AsyncIterator[None]:
        """A server that cannot be reached at first ends the proxy. Later it is restarted."""

        async def start() -> None:
            with trio.move_on_after(_FIRST_REQUEST if self._audience.exclusive else 0):
                await self._asked.wait()
            nursery.start_soon(self._member.run, self._prepare)
            await self._member.started()
            if self._member.state != "connected":
                raise self._member.error
            self._started.set()

        async with open_nursery() as nursery:
            nursery.start_soon(start)
            if not self._audience.exclusive:
                await self._started.wait()
            yield
            if not self._asked.is_set():  # It was tried by hand, so say whether it would work.
                self._asked.set()
                await self._started.wait()
            nursery.cancel_scope.cancel()

    def _connect(self) -> AbstractAsyncContextManager[Client]:
        return open_client(self._target, self._options, Relay(self._options, self._audience))

    async def _prepare(self, nursery: trio.Nursery) -> None:
        if (info := self._member.client.server_info) is not None:
            self.result_meta = {SERVER_INFO: msgspec.Raw(codec.encode(info))}
        kinds: list[Any] = ["tools", "prompts", "resources"]
        await self._member.follow_lists(nursery, kinds, self.runtimes.publish)
        for kind in kinds if self._started.is_set() else ():
            self.runtimes.publish(Change(kind))

    def _report(self, kind: str, reason: str) -> None:
        if kind not in ("connected", "warning") and self._started.is_set():
            logger.warning("The server behind the proxy, %s: %r", kind, reason)

    def _see(self, direction: Literal["sent", "received"], data: bytes) -> None:
        if self._tap is not None:
            self._tap(direction, data)
        if self._member.state != "connected" and direction == "received":
            with suppress(DecodeError):
                result = codec.parse(data, types.JSONObject).get("result")
                if isinstance(result, dict) and isinstance(result.get("capabilities"), dict):
                    self._greeting = result

    async def _dispatch(self, ctx: RequestContext) -> Any:
        member = self._member
        try:
            if member.state != "connected":
                await self._wake(ctx)
            if ctx.method in _OURS:
                return await (self._greet if ctx.method in _HANDSHAKES else methods.route)(ctx)
            is_bridged = ctx.revision.modern and not member.client._link.greeting.revision.modern
            if is_bridged and ctx.method in ASKING:
                declared = ctx.client_capabilities
                may_ask = bool(declared.elicitation or declared.sampling or declared.roots)
                body = partial(self._audience.forward, ctx, member.client)
                return await calls.run(ctx, body, may_ask=may_ask)
            return await self._audience.forward(ctx, member.client)
        except MCPError as error:
            raise passed_on(error, ctx) from None

    def _wake(self, ctx: RequestContext) -> Awaitable[Client]:
        if ctx.method == "initialize" and self._audience.exclusive and not self._asked.is_set():
            hello = ctx.read(types.InitializeRequestParams)
            self._options |= {"capabilities": hello.capabilities, "info": hello.client_info}
            self._audience.home = ctx
        self._asked.set()
        self._member.restart()
        return self._member.ready()

    async def _greet(self, ctx: RequestContext) -> types.JSONObject:
        self._asked.set()
        client, theirs = self._member.client, self._greeting
        self.instructions = client.instructions
        ours = codec.parse(codec.encode(await methods.route(ctx)), types.JSONObject)
        offered = dict(theirs.get("capabilities") or {})
        meta = dict(theirs.get("_meta") or {})
        info = theirs.get("serverInfo") or meta.pop(SERVER_INFO, None) or self.info
        if ctx.method == "initialize":
            ctx.revision = ctx.session.revision or ctx.revision
            self._audience.sessions.add(ctx.session)
            self._audience.home = ctx if self._audience.exclusive else None
            ours["serverInfo"] = info
        else:
            meta[SERVER_INFO] = info
        if ctx.revision is not client._link.greeting.revision:
            # Tasks are not the same thing in any two revisions.
            offered.pop("tasks", None)
            _edit(offered, "extensions", TASKS, keep=False)
            _edit(offered, "experimental", CANCEL_SUSPENDED, keep=ctx.revision.modern)
        known = ("protocolVersion", "supportedVersions", "serverInfo", "_meta")
        unknown = {key: value for key, value in theirs.items() if key not in known}
        return unknown | ours | {"capabilities": offered} | ({"_meta": meta} if meta else {})


def _edit(capabilities: types.JSONObject, group: str, name: str, *, keep: bool) -> None:
    members = {k: v for k, v in (capabilities.pop(group, None) or {}).items() if k != name}
    if members := members | ({name: {}} if keep else {}):
        capabilities[group] = members
