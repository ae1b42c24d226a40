"""What each method of the protocol does."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import msgspec

from .. import codec, types
from .._protocol import capabilities, changes, revisions
from .._protocol.changes import Change
from .._protocol.revisions import REVISIONS, SUBSCRIPTION_ID
from .._protocol.uri_template import escapes_folder
from ..errors import METHOD_NOT_FOUND, ApprovalError, InvalidParamsError, RPCError
from ..tools.function import Function, Signature
from ..tools.output import failure, failure_from
from ..tools.tool import Tool
from .calls import Body
from .context import RequestContext
from .session import read_params

T = TypeVar("T")
Method = Callable[[RequestContext], Awaitable[Any]]
_OPEN_BRACE = ord("{")
_NULL, _EMPTY = msgspec.Raw(b"null"), msgspec.Raw(b"{}")
_MAX_COMPLETIONS = 100


def route(ctx: RequestContext) -> Awaitable[Any]:
    method = ctx.session.server.methods.get(ctx.method)
    if method is None or ctx.method in ctx.revision.lacks:
        raise RPCError(METHOD_NOT_FOUND, f"Method not found: {ctx.method!r:.200}")
    return method(ctx)


def _params(ctx: RequestContext, kind: type[T]) -> T:
    return read_params(ctx.exchange.request, kind)


def _run(ctx: RequestContext, body: Body, may_ask: bool, rerun: bool) -> Awaitable[Any]:
    """Run a function in the way that lets it ask questions in this request's era."""
    if not ctx.revision.modern:
        return body()
    if rerun:
        return ctx.session.server.reruns.run(ctx, body)
    if ctx.head.request_state is not None:
        return ctx.session.runtime.calls.resume(ctx)
    return ctx.session.runtime.calls.start(ctx, body) if may_ask else body()


def _arguments(ctx: RequestContext) -> msgspec.Raw:
    arguments: msgspec.Raw = ctx.head.arguments
    if memoryview(arguments)[0] == _OPEN_BRACE:
        return arguments
    if arguments == _NULL:
        return _EMPTY
    raise InvalidParamsError("Invalid params: `arguments` must be an object")


def _unknown(kind: str, name: str | None) -> InvalidParamsError:
    return InvalidParamsError(
        "Invalid params: `name` is missing" if name is None else f"Unknown {kind}: {name!r:.200}"
    )


def call_tool(ctx: RequestContext) -> Awaitable[Any]:
    server, head = ctx.session.server, ctx.head
    tool = server.tools.get(head.name)
    if tool is None or ((tool.needs_approval or tool.scopes) and not server.shows(tool, ctx.user)):
        raise _unknown("tool", head.name)
    if tool.requires:
        capabilities.require(ctx.client_capabilities, tool.requires)
    arguments = _arguments(ctx)
    may_ask = tool.takes_context or tool.task
    if not may_ask and head.request_state is None:
        return _run_tool(ctx, tool, arguments)
    return _run(ctx, partial(_run_tool, ctx, tool, arguments), may_ask, tool.rerun)


async def _run_tool(ctx: RequestContext, tool: Tool, raw: msgspec.Raw) -> types.CallToolResult:
    try:
        try:
            arguments = tool.prepare(raw)
        except InvalidParamsError as error:
            return failure(str(error))
        if tool.task:
            await ctx.detach()
        return await ctx.session.server.tools.run(tool, arguments, ctx)
    except ApprovalError as error:
        return failure(str(error))
    except (Exception, SystemExit) as error:
        return failure_from(error, tool.name)


def get_prompt(ctx: RequestContext) -> Awaitable[Any]:
    if (prompt := ctx.session.server.prompts.get(ctx.head.name)) is None:
        raise _unknown("prompt", ctx.head.name)
    body = partial(prompt.get, prompt.signature.bind(_arguments(ctx)), ctx)
    return _run(ctx, body, prompt.function.takes_context, prompt.rerun)


def read_resource(ctx: RequestContext) -> Awaitable[Any]:
    if (uri := ctx.head.uri) is None:
        raise InvalidParamsError("Invalid params: `uri` is missing")
    if (found := ctx.session.server.resources.find(uri)) is None:
        raise ctx.revision.not_found(uri)
    resource, values = found
    if not resource.unsafe_paths and any(map(escapes_folder, values.values())):
        raise ctx.revision.not_found(uri, "Refused a path that climbs out of its folder")
    arguments = resource.signature.bind(codec.encode(values))

    async def body() -> types.ReadResourceResult:
        if (result := await resource.read(uri, arguments, ctx)) is None:
            raise ctx.revision.not_found(uri)
        return result

    return _run(ctx, body, resource.function.takes_context, resource.rerun)


def custom(function: Function, signature: Signature, ctx: RequestContext) -> Awaitable[Any]:
    body = partial(function.call, signature.bind(ctx.exchange.request.params or _EMPTY), ctx)
    return (
        _run(ctx, body, function.takes_context, False) if ctx.method in revisions.ASKING else body()
    )


def _page(ctx: RequestContext, kind: Callable[..., T], entries: Mapping[str, Any]) -> T:
    """A cursor names the entry before its page, so that a change elsewhere cannot shift pages."""
    server, start = ctx.session.server, 0
    keys = list(entries)
    if cursor := _params(ctx, types.PaginatedRequestParams).cursor:
        try:
            start = keys.index(bytes.fromhex(cursor).decode()) + 1
        except ValueError:
            raise InvalidParamsError("The cursor is not valid, or the list has changed") from None
    page = keys[start : start + (server.page_size or len(keys))]
    next_cursor = page[-1].encode().hex() if start + len(page) < len(keys) else None
    definitions = [entries[key].definition for key in page]
    return kind(definitions, next_cursor=next_cursor, **server.cache_hints)


async def list_tools(ctx: RequestContext) -> types.ListToolsResult:
    server, user = ctx.session.server, ctx.user
    shown = {
        tool.name: tool
        for tool in server.tools
        if not (tool.needs_approval or tool.scopes) or server.shows(tool, user)
    }
    result = _page(ctx, types.ListToolsResult, shown)
    if result.cache_scope == "public" and any(tool.scopes for tool in server.tools):
        result.cache_scope = "private"
    return result


async def list_prompts(ctx: RequestContext) -> types.ListPromptsResult:
    return _page(ctx, types.ListPromptsResult, ctx.session.server.prompts)


async def list_resources(ctx: RequestContext) -> types.ListResourcesResult:
    return _page(ctx, types.ListResourcesResult, ctx.session.server.resources.fixed)


async def list_templates(ctx: RequestContext) -> types.ListResourceTemplatesResult:
    return _page(ctx, types.ListResourceTemplatesResult, ctx.session.server.resources.templates)


async def complete(function: Function, ctx: RequestContext) -> types.CompleteResult:
    params, server = _params(ctx, types.CompleteRequestParams), ctx.session.server
    if isinstance(params.ref, types.PromptReference) and params.ref.name not in server.prompts:
        raise _unknown("prompt", params.ref.name)
    values = list(await function.call({function.parameters[0].name: params}, ctx) or ())
    shown = [str(value) for value in values[:_MAX_COMPLETIONS]]
    return types.CompleteResult(types.Completion(shown, len(values), len(values) > len(shown)))


async def discover(ctx: RequestContext) -> types.DiscoverResult:
    server = ctx.session.server
    offered = server.capabilities
    if not server.stateless:
        offered = msgspec.structs.replace(
            offered,
            extensions={**(offered.extensions or {}), revisions.TASKS: {}},
            experimental={**(offered.experimental or {}), revisions.CANCEL_SUSPENDED: {}},
        )
    return types.DiscoverResult(list(REVISIONS), offered, server.instructions, **server.cache_hints)


async def initialize(ctx: RequestContext) -> types.InitializeResult:
    server = ctx.session.server
    version = ctx.session.initialize(_params(ctx, types.InitializeRequestParams)).version
    return types.InitializeResult(version, server.capabilities, server.info, server.instructions)


async def ping(ctx: RequestContext) -> types.EmptyResult:
    return types.EmptyResult()


async def set_level(ctx: RequestContext) -> types.EmptyResult:
    ctx.session.log_level = _params(ctx, types.SetLevelRequestParams).level
    return types.EmptyResult()


def _check_subscriptions(ctx: RequestContext, count: int) -> None:
    if count > (limit := ctx.session.runtime.limits.max_subscriptions):
        raise InvalidParamsError(f"Too many resource subscriptions (limit {limit})")


async def subscribe(ctx: RequestContext) -> types.EmptyResult:
    listener = ctx.session.listener
    change = Change("resource", _params(ctx, types.ResourceRequestParams).uri)
    if ctx.method == "resources/unsubscribe":
        listener.drop([change])
    else:
        _check_subscriptions(ctx, len(listener.wanted) - 2)
        listener.want([change])
    return types.EmptyResult()


async def listen(ctx: RequestContext) -> types.SubscriptionsListenResult:
    session, id = ctx.session, ctx.exchange.request.id
    wanted = _params(ctx, types.SubscriptionsListenRequestParams).notifications
    if wanted.task_ids:
        capabilities.require(ctx.client_capabilities, ["tasks"])
    _check_subscriptions(ctx, len(wanted.resource_subscriptions or ()))
    declared = session.server.capabilities
    granted = [c for c in changes.from_filter(wanted) if changes.offered(c, declared)]
    listener = session.runtime.listeners.open(granted)
    session.subscriptions.add(listener)
    try:
        acknowledgement = types.SubscriptionsAcknowledgedNotificationParams(
            changes.to_filter(granted), meta={SUBSCRIPTION_ID: id}
        )
        await ctx.notify("notifications/subscriptions/acknowledged", acknowledgement)
        if not session.closed:
            async for change in listener:
                await ctx.notify(change.method, change.notification(id).params)
    finally:
        session.subscriptions.remove(listener)
        listener.close()
    return types.SubscriptionsListenResult(meta={SUBSCRIPTION_ID: id})


def task_request(ctx: RequestContext) -> Awaitable[Any]:
    capabilities.require(ctx.client_capabilities, ["tasks"])
    is_update = ctx.method == "tasks/update"
    kind = types.UpdateTaskRequestParams if is_update else types.TaskRequestParams
    return ctx.session.runtime.tasks.serve(ctx, _params(ctx, kind))


ALWAYS: dict[str, Method] = {
    "server/discover": discover,
    "initialize": initialize,
    "ping": ping,
    "logging/setLevel": set_level,
    "subscriptions/listen": listen,
    "tasks/get": task_request,
    "tasks/update": task_request,
    "tasks/cancel": task_request,
}
# A server has these, and declares their capability, once it has something to offer through them.
BY_CAPABILITY: dict[str, dict[str, Method]] = {
    "tools": {"tools/list": list_tools, "tools/call": call_tool},
    "prompts": {"prompts/list": list_prompts, "prompts/get": get_prompt},
    "resources": {
        "resources/list": list_resources,
        "resources/templates/list": list_templates,
        "resources/read": read_resource,
        "resources/subscribe": subscribe,
        "resources/unsubscribe": subscribe,
    },
}
