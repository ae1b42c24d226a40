"""What the proxy and the gateway share: a server whose resources live in other servers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from weakref import WeakKeyDictionary

import trio

from .. import types
from .._concurrency import open_nursery
from .._listeners import Listener
from .._protocol.changes import Change, offered
from ..errors import INTERNAL_ERROR, RESOURCE_NOT_FOUND, MCPError, RPCError
from ..pool.member import Member, summary
from ..server import subscriptions
from ..server.context import RequestContext
from ..server.server import Server
from ..server.session import Session


class Front(Server):
    """A client's subscription is one upstream too, for as long as it lasts."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        self._subscribed: WeakKeyDictionary[Session, dict[str, Listener]] = WeakKeyDictionary()
        self.methods |= {
            "subscriptions/listen": self._listen,
            "resources/subscribe": self._subscribe,
            "resources/unsubscribe": self._subscribe,
        }

    async def owners(self, ctx: RequestContext, uris: list[str]) -> dict[str, list[Member]]:
        """The servers that may have each of these resources."""
        raise NotImplementedError

    @asynccontextmanager
    async def _feed(
        self, ctx: RequestContext, uris: list[str], to: Listener
    ) -> AsyncIterator[None]:
        """Subscribe upstream, for the block. The listener is closed at its end, if not before."""
        shares: dict[Member, set[Change]] = {}
        try:
            with ctx.session.holding(to):
                for uri, members in (await self.owners(ctx, uris)).items():
                    change = Change("resource", uri)
                    up = [member for member in members if member.state == "connected"]
                    able = [m for m in up if offered(change, m.client.capabilities)]
                    for member in able or members[:1]:
                        shares.setdefault(member, set()).add(change)
                async with open_nursery() as nursery:
                    for member, wanted in shares.items():
                        await member.ready()
                        await nursery.start(member.feed, wanted, to.put, to.close)
                    yield
                    nursery.cancel_scope.cancel()
        except MCPError as error:
            raise passed_on(error, ctx) from None

    async def _listen(self, ctx: RequestContext) -> types.SubscriptionsListenResult:
        granted = subscriptions.grant(ctx)
        listener = Listener(ctx.session.runtime.listeners, (c for c in granted if c.uri is None))
        async with self._feed(ctx, [c.uri for c in granted if c.uri is not None], listener):
            return await subscriptions.carry(ctx, granted, listener)

    async def _subscribe(self, ctx: RequestContext) -> types.EmptyResult:
        uri = subscriptions.read_uri(ctx)
        subscribed = self._subscribed.setdefault(ctx.session, {})
        if ctx.method == "resources/unsubscribe":
            if uri in subscribed:
                subscribed.pop(uri).close()
        elif uri not in subscribed or subscribed[uri].closed:
            subscriptions.check_count(ctx, len(subscribed) + 1)
            subscribed[uri] = listener = Listener(ctx.session.runtime.listeners)
            await ctx.session.runtime.nursery.start(self._carry, ctx, uri, listener)
        return types.EmptyResult()

    async def _carry(
        self, ctx: RequestContext, uri: str, listener: Listener, task_status: trio.TaskStatus[None]
    ) -> None:
        """Carry a resource's updates to a legacy session, until either is closed."""
        async with self._feed(ctx, [uri], listener):
            task_status.started()
            async for change in listener:
                ctx.session.listener.put(change)


def passed_on(error: MCPError, ctx: RequestContext) -> RPCError:
    """An upstream failure as the proxy's own answer."""
    if not isinstance(error, RPCError):
        return RPCError(INTERNAL_ERROR, f"The server behind the proxy failed: {summary(error)}")
    is_missing = ctx.method == "resources/read" and error.code == RESOURCE_NOT_FOUND
    code = ctx.revision.not_found("").code if is_missing else error.code
    return RPCError(code, error.message, error.data)
