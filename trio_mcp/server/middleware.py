"""Putting the user's functions, and tracing, around every request."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ..errors import ToolError
from ..tools.context import Context
from ..tools.output import failure_from

if TYPE_CHECKING:
    from .._protocol.tracing import Tracer

CallNext = Callable[[Any], Awaitable[Any]]
Middleware = Callable[[Context, CallNext], Awaitable[Any]]


def chain(layers: Sequence[Middleware], trace: Any, innermost: CallNext) -> CallNext:
    if trace:
        from .._protocol.tracing import Tracer

        layers = [partial(_traced, Tracer(trace)), *layers]
    for layer in reversed(layers):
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


async def _traced(tracer: Tracer, ctx: Context, call_next: CallNext) -> Any:
    with tracer.span(ctx.method, ctx.name, ctx.protocol_version or "", ctx.meta) as span:
        span.set_request_id(ctx.request_id)
        result = await call_next(ctx)
        if result.get("isError") if isinstance(result, dict) else getattr(result, "is_error", 0):
            span.tool_failed()
        return result
