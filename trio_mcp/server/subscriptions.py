"""The methods by which a client asks to hear of changes."""

from .. import types
from .._listeners import Listener
from .._protocol import capabilities, changes
from .._protocol.changes import Change
from .._protocol.revisions import SUBSCRIPTION_ID
from ..errors import InvalidParamsError
from .context import RequestContext

# A session keeps each URI long after its request has gone.
_MAX_URI = 8192


def check_count(ctx: RequestContext, resources: int) -> None:
    if resources > (limit := ctx.session.runtime.limits.max_subscriptions):
        raise InvalidParamsError(f"Too many resource subscriptions (limit {limit})")


def read_uri(ctx: RequestContext) -> str:
    if len(uri := ctx.read(types.ResourceRequestParams).uri) > _MAX_URI:
        raise InvalidParamsError(f"The URI is too long to subscribe to (limit {_MAX_URI})")
    return uri


async def subscribe(ctx: RequestContext) -> types.EmptyResult:
    listener = ctx.session.listener
    change = Change("resource", uri := read_uri(ctx))
    if ctx.method == "resources/unsubscribe":
        listener.drop([change])
        return types.EmptyResult()
    ctx.refuse_hidden(uri)
    check_count(ctx, len(listener.wanted) - len(changes.OF_LISTS) + (change not in listener.wanted))
    ctx.session.listener_scopes = ctx.scopes
    listener.want([change])
    return types.EmptyResult()


async def listen(ctx: RequestContext) -> types.SubscriptionsListenResult:
    granted = grant(ctx)
    with ctx.session.holding(Listener(ctx.session.runtime.listeners, granted)) as listener:
        return await carry(ctx, granted, listener)


def grant(ctx: RequestContext) -> set[Change]:
    """The changes that a `subscriptions/listen` asks for and the server offers."""
    wanted = ctx.read(types.SubscriptionsListenRequestParams).notifications
    if wanted.task_ids:
        capabilities.require(ctx.client_capabilities, ["tasks"])
    check_count(ctx, len(wanted.resource_subscriptions or ()))
    for uri in wanted.resource_subscriptions or ():
        ctx.refuse_hidden(uri)
    declared = ctx.session.server.capabilities
    return {change for change in changes.from_filter(wanted) if changes.offered(change, declared)}


async def carry(
    ctx: RequestContext, granted: set[Change], listener: Listener
) -> types.SubscriptionsListenResult:
    """Acknowledge a subscription, and send its changes until `listener` is closed."""
    meta = {SUBSCRIPTION_ID: ctx.request_id}
    params = types.SubscriptionsListenRequestParams(changes.to_filter(granted), meta=meta)
    await ctx.notify("notifications/subscriptions/acknowledged", params)
    async for change in listener:
        # A resource with scopes may have come to the URI since it was granted.
        if not ctx.session.server.hides(change.uri, ctx.scopes):
            await ctx.notify(change.method, change.notification(ctx.request_id).params)
    return types.SubscriptionsListenResult(meta=meta)
