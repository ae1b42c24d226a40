"""OpenTelemetry spans by the MCP semantic conventions. Only `trace=` imports this module.

Arguments, results, tokens and the text of errors are never recorded.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .._version import __version__
from ..errors import RPCError
from ..types import JSONObject

try:
    from opentelemetry import context, propagate, trace
except ImportError as error:
    raise ImportError('Tracing needs the extra trio-mcp[otel]: pip install ".[otel]"') from error

_NAMED = {"tools/call": "gen_ai.tool.name", "prompts/get": "gen_ai.prompt.name"}
_CARRIED = ("traceparent", "tracestate", "baggage")


class Tracer:
    def __init__(self, provider: Any) -> None:
        own = None if provider is True else provider
        self._tracer = trace.get_tracer("trio_mcp", __version__, own)

    @contextmanager
    def span(
        self, method: str, name: object, version: str, received: Mapping[str, Any] | None = None
    ) -> Iterator[Span]:
        """A server's span, given the `_meta` that it received, and otherwise a client's."""
        title, attributes = method[:200], {"mcp.method.name": method[:200]}
        attributes["mcp.protocol.version"] = version
        if isinstance(name, str) and method in _NAMED:
            title += f" {name[:200]}"
            attributes[_NAMED[method]] = name[:200]
        elif isinstance(name, str) and method.startswith("resources/"):
            # A query, fragment or user part is where a URI would hold a secret.
            scheme, mark, rest = re.split("[?#]", name[:2000])[0].partition("://")
            authority, slash, path = rest.partition("/")
            host = authority.rpartition("@")[2]
            attributes["mcp.resource.uri"] = scheme + mark + host + slash + path
        if method == "tools/call":
            attributes["gen_ai.operation.name"] = "execute_tool"
        carrier = {k: v for k in _CARRIED if isinstance(v := (received or {}).get(k), str)}
        kind = trace.SpanKind.CLIENT if received is None else trace.SpanKind.SERVER
        parent = propagate.extract(carrier, context.get_current())
        span = self._tracer.start_span(title, parent, kind, attributes)
        token = context.attach(trace.set_span_in_context(span, parent))
        try:
            yield Span(span)
        except RPCError as error:
            span.set_attribute("rpc.response.status_code", str(error.code))
            _set_error(span, str(error.code))
            raise
        except BaseException as error:
            # To cancel it is the usual way to end a subscription.
            if isinstance(error, Exception) or method != "subscriptions/listen":
                _set_error(span, type(error).__name__)
            raise
        finally:
            context.detach(token)
            span.end()


class Span:
    def __init__(self, inner: trace.Span) -> None:
        self._inner = inner

    def carrier(self) -> JSONObject:
        """What to put in `_meta`, so that the server's span is a child of this one."""
        fields: JSONObject = {}
        propagate.inject(fields)
        return fields

    def set_request_id(self, id: object) -> None:
        self._inner.set_attribute("jsonrpc.request.id", str(id)[:200])

    def tool_failed(self) -> None:
        _set_error(self._inner, "tool_error")


def flush(provider: Any) -> None:
    """Export the spans that are still held back. Only the SDK's provider holds any."""
    provider = trace.get_tracer_provider() if provider is True else provider
    if hasattr(provider, "force_flush"):
        provider.force_flush()


def _set_error(span: trace.Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)
