"""Putting the user's functions, and tracing, around every request."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from ..errors import ToolError
from ..tools.context import Context
from ..tools.output import failure_from
lazy from .._protocol.tracing import Tracer

CallNext = Callable[[Any], Awaitable[Any]]
Middleware = Callable[[Context, CallNext], Awaitable[Any]]


def chain(layers: Sequence[Middleware], trace: Any, innermost: CallNext) -> CallNext:
    for layer in reversed([_tracing(trace), *layers] if trace else layers):
        innermost = partial(_through, layer, innermost)
    return innermost


async def _through(layer: Middleware, inner: CallNext, ctx: Context) -> Any:
    try:
        result = await layer(ctx, inner)
    except ToolError as error:
        if ctx.method != "tools/call":
            raise
        return failure_from(error, ctx.method)
    if result is None:
        raise TypeError(f"The middleware {layer!r} must return what `call_next` gave it")
    return result


def _tracing(provider: Any) -> Middleware:
    tracer = Tracer(provider)

    async def traced(ctx: Context, call_next: CallNext) -> Any:
        with tracer.span(ctx.method, ctx.name, ctx.protocol_version or "", ctx.meta) as span:
            span.set_request_id(ctx.request_id)
            result = await call_next(ctx)
            is_untyped = isinstance(result, dict)
            if result.get("isError") if is_untyped else getattr(result, "is_error", False):
                span.tool_failed()
            return result

    return traced
