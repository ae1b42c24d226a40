"""OpenTelemetry spans by the MCP semantic conventions. Only `trace=` imports this module.

Arguments, results, tokens and the text of errors are never recorded.
"""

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
    ) -> Iterator["Span"]:
        """A server's span, given the `_meta` that it received, and otherwise a client's."""
        title, attributes = method[:200], {"mcp.method.name": method[:200]}
        attributes["mcp.protocol.version"] = version
        if isinstance(name, str) and method in _NAMED:
            title += f" {name[:200]}"
            attributes[_NAMED[method]] = name[:200]
        elif isinstance(name, str) and method.startswith("resources/"):
            # A query or user part is where a URI would hold a secret.
            scheme, mark, rest = name[:2000].partition("?")[0].partition("://")
            authority, slash, path = rest.partition("/")
            host = authority.rpartition("@")[2]
            attributes["mcp.resource.uri"] = scheme + mark + host + slash + path
        if method == "tools/call":
            attributes["gen_ai.operation.name"] = "execute_tool"
        carrier = {k: v for k in _CARRIED if isinstance(v := (received or {}).get(k), str)}
        token = context.attach(propagate.extract(carrier, context.get_current()))
        try:
            with self._tracer.start_as_current_span(
                title,
                kind=trace.SpanKind.CLIENT if received is None else trace.SpanKind.SERVER,
                attributes=attributes,
                record_exception=False,
                set_status_on_exception=False,
            ) as inner:
                span = Span(inner)
                try:
                    yield span
                except BaseException as error:
                    span.failed(error)
                    raise
        finally:
            context.detach(token)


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
        self._set_error("tool_error")

    def failed(self, error: BaseException) -> None:
        if isinstance(error, RPCError):
            self._inner.set_attribute("rpc.response.status_code", str(error.code))
        self._set_error(str(error.code) if isinstance(error, RPCError) else type(error).__name__)

    def _set_error(self, kind: str) -> None:
        self._inner.set_attribute("error.type", kind)
        self._inner.set_status(trace.StatusCode.ERROR)
