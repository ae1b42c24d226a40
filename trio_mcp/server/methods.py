"""Which function serves each method, and those that call what the user registered."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from .. import codec, types
from .._protocol import capabilities, revisions
from .._protocol.paths import escapes_folder
from .._protocol.revisions import REVISIONS
from ..errors import METHOD_NOT_FOUND, ApprovalError, InvalidParamsError, RPCError
from ..tools.function import Function, Signature
from ..tools.output import as_json, failure, failure_from, refuse_nan
from ..tools.tool import Tool
from . import calls, lists, subscriptions, tasks
from .context import RequestContext
from .offers import Offer, Prompt, Resource

Method = Callable[[RequestContext], Awaitable[Any]]
_OPEN_BRACE = ord("{")
_NULL, _EMPTY = msgspec.Raw(b"null"), msgspec.Raw(b"{}")
_MAX_COMPLETIONS = 100
# A session keeps what its client said of itself.
_MAX_HANDSHAKE = 256 * 1024


def route(ctx: RequestContext) -> Awaitable[Any]:
    method = ctx.session.server.methods.get(ctx.method)
    if method is None or ctx.method in ctx.revision.lacks:
        raise RPCError(METHOD_NOT_FOUND, f"Method not found: {ctx.method!r:.200}")
    return method(ctx)


def _arguments(ctx: RequestContext) -> msgspec.Raw:
    arguments: msgspec.Raw = ctx.known_params.arguments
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
    server, params = ctx.session.server, ctx.known_params
    tool = server.tools.get(params.name)
    if tool is None or ((tool.needs_approval or tool.scopes) and not ctx.may_use(tool)):
        raise _unknown("tool", params.name)
    if tool.requires:
        capabilities.require(ctx.client_capabilities, tool.requires)
    arguments = _arguments(ctx)
    may_ask = tool.takes_context or tool.task
    if not may_ask and params.request_state is None:
        return _run_tool(ctx, tool, arguments)
    body = partial(_run_tool, ctx, tool, arguments)
    return calls.run(ctx, body, may_ask=may_ask, rerun=tool.rerun)


async def _run_tool(ctx: RequestContext, tool: Tool, raw: msgspec.Raw) -> types.CallToolResult:
    try:
        try:
            arguments = tool.prepare(raw)
        except InvalidParamsError as error:
            return failure(str(error))
        if tool.task:
            await ctx.detach()
        return await ctx.session.server.tools.run(tool, arguments, ctx, is_served=True)
    except ApprovalError as error:
        return failure(str(error))
    except (Exception, SystemExit) as error:
        return failure_from(error, tool.name)


def _prompt(ctx: RequestContext, name: str | None) -> Prompt:
    if (prompt := ctx.session.server.prompts.get(name or "")) is None or not ctx.may_use(prompt):
        raise _unknown("prompt", name)
    return prompt


def get_prompt(ctx: RequestContext) -> Awaitable[Any]:
    prompt = _prompt(ctx, ctx.name)
    return _run_offer(ctx, prompt, prompt.signature.bind(_arguments(ctx)))


def read_resource(ctx: RequestContext) -> Awaitable[Any]:
    if (uri := ctx.name) is None:
        raise InvalidParamsError("Invalid params: `uri` is missing")
    ctx.refuse_hidden(uri)
    server = ctx.session.server
    if (found := server.resources.find(uri)) is None:
        raise ctx.revision.not_found(uri)
    resource, values = found
    if (key := resource.template.stray_key(uri)) is not None:
        raise InvalidParamsError(f"The query parameter {key!r:.200} is unknown or repeated")
    for name, value in () if resource.unsafe_paths else values.items():
        if escapes_folder(value):
            reason = f"As a path, `{name}` climbs out of its folder (see `unsafe_paths`)"
            raise ctx.revision.not_found(uri, reason)
    arguments = resource.signature.bind(codec.encode(values))
    for usual in resource.usual_uris(arguments) if server.resources.guarded else ():
        if server.hides(usual, ctx.scopes):
            raise ctx.revision.not_found(uri)
    return _run_offer(ctx, resource, arguments)


def _run_offer(
    ctx: RequestContext, offer: Prompt | Resource, arguments: types.JSONObject
) -> Awaitable[Any]:
    body = partial(offer.call, arguments, ctx)
    return calls.run(ctx, body, may_ask=offer.function.takes_context, rerun=offer.rerun)


def custom(
    function: Function, signature: Signature, classes: types.JSONObject | None, ctx: RequestContext
) -> Awaitable[Any]:
    arguments = signature.bind(ctx.exchange.request.params or _EMPTY)

    async def body() -> Any:
        result = await function.call(arguments, ctx)
        if classes and not isinstance(result, types.Result):
            _, result = as_json(result, classes)
        else:
            refuse_nan(result)
        return {} if result is None else result

    if ctx.method not in revisions.ASKING:
        return body()
    return calls.run(ctx, body, may_ask=function.takes_context)


def _check_completion(ctx: RequestContext, params: types.CompleteRequestParams) -> None:
    server, name = ctx.session.server, params.argument.name
    offer: Offer | None
    if isinstance(ref := params.ref, types.PromptReference):
        offer = _prompt(ctx, ref.name)
    elif (offer := server.resources.templates.get(ref.uri)) is None:
        ctx.refuse_hidden(ref.uri)
    elif not ctx.may_use(offer):
        raise ctx.revision.not_found(ref.uri)
    if offer and name in offer.signature.schema["properties"]:
        return
    # One function completes everything, and it may well go by the argument's name alone.
    for other in (*server.prompts.values(), *server.resources.templates.values()):
        if name in other.signature.schema["properties"] and not ctx.may_use(other):
            raise _unknown("argument", name)


async def complete(function: Function, ctx: RequestContext) -> types.CompleteResult:
    _check_completion(ctx, params := ctx.read(types.CompleteRequestParams))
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
    return types.DiscoverResult(
        list(REVISIONS),
        offered,
        server.instructions,
        ttl_ms=server.cache_ttl_ms,
        cache_scope=server.cache_scope,
    )


async def initialize(ctx: RequestContext) -> types.InitializeResult:
    if len(ctx.exchange.request.params or b"") > _MAX_HANDSHAKE:
        raise InvalidParamsError(f"`initialize` is too large (limit {_MAX_HANDSHAKE} bytes)")
    server = ctx.session.server
    version = ctx.session.initialize(ctx.read(types.InitializeRequestParams)).version
    return types.InitializeResult(version, server.capabilities, server.info, server.instructions)


async def ping(ctx: RequestContext) -> types.EmptyResult:
    return types.EmptyResult()


async def set_level(ctx: RequestContext) -> types.EmptyResult:
    ctx.session.log_level = ctx.read(types.SetLevelRequestParams).level
    return types.EmptyResult()


ALWAYS: dict[str, Method] = {
    "server/discover": discover,
    "initialize": initialize,
    "ping": ping,
    "logging/setLevel": set_level,
    "subscriptions/listen": subscriptions.listen,
    "tasks/get": tasks.serve,
    "tasks/update": tasks.serve,
    "tasks/cancel": tasks.serve,
}
# A server has these, and declares their capability, once it has something to offer through them.
BY_CAPABILITY: dict[str, dict[str, Method]] = {
    "tools": {"tools/list": lists.page, "tools/call": call_tool},
    "prompts": {"prompts/list": lists.page, "prompts/get": get_prompt},
    "resources": {
        "resources/list": lists.page,
        "resources/templates/list": lists.page,
        "resources/read": read_resource,
        "resources/subscribe": subscriptions.subscribe,
        "resources/unsubscribe": subscriptions.subscribe,
    },
}
