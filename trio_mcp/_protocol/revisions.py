"""Everything that differs between revisions, applied at the edge.

Features build the newest form of a message. `Revision` turns it into what the peer negotiated.
Extra fields are valid in every revision, so only what an older schema would refuse is changed.
"""

import os
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from .. import codec, errors, types
from ..errors import CapabilityError, DecodeError, RPCError

_PREFIX = "io.modelcontextprotocol/"
PROTOCOL_VERSION = _PREFIX + "protocolVersion"
CLIENT_INFO = _PREFIX + "clientInfo"
CLIENT_CAPABILITIES = _PREFIX + "clientCapabilities"
LOG_LEVEL = _PREFIX + "logLevel"
SERVER_INFO = _PREFIX + "serverInfo"
SUBSCRIPTION_ID = _PREFIX + "subscriptionId"
TASKS = _PREFIX + "tasks"
# Between two input rounds no request is in flight, so the spec gives a client nothing to cancel.
# A server with this experimental capability takes the state under this `_meta` key instead.
CANCEL_SUSPENDED = "trio-mcp/cancelSuspended"
# A task sends no notifications, so its last progress is under this `_meta` key when it is polled.
TASK_PROGRESS = "trio-mcp/progress"

# The methods that may answer `input_required`, and those whose results carry cache hints.
ASKING = frozenset({"tools/call", "prompts/get", "resources/read"})
LISTS = frozenset({"tools/list", "prompts/list", "resources/list", "resources/templates/list"})
CACHEABLE = LISTS | {"resources/read", "server/discover"}

_LEGACY_ONLY = frozenset(
    {"initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"}
)
_MODERN_ONLY = frozenset(
    {"server/discover", "subscriptions/listen", "tasks/get", "tasks/update", "tasks/cancel"}
)
# The types of content block, by the revision that brought each.
_ANYWHERE = {"text": "2024-11-05", "image": "2024-11-05", "audio": "2025-03-26"}
_IN_RESULTS = _ANYWHERE | {"resource": "2024-11-05", "resource_link": "2025-06-18"}
_IN_SAMPLING = _ANYWHERE | {"tool_use": "2025-11-25", "tool_result": "2025-11-25"}
_STAMPS = ("resultType", "ttlMs", "cacheScope")
_MAX_ECHOED_URI = 8192


class Revision:
    def __init__(self, version: str) -> None:
        self.version = version
        self.modern = version >= "2026-07-28"
        # A handshake says once who the client is and what it can do, and the server then speaks of
        # its own accord. Otherwise each request says it in `_meta`, and listening is a request.
        self.has_sessions = not self.modern
        # A question is a result that the client answers by a retry, and not a request.
        self.asks_in_rounds = self.modern
        self.empty_cursor_may_end = not self.modern
        self.ping = "server/discover" if self.modern else "ping"
        self.batches = version == "2025-03-26"
        self.declares_completions = version >= "2025-03-26"
        # An earlier client would try to parse the empty event that gives a stream its first id.
        self.primes_streams = version >= "2025-11-25"
        self.lacks = _LEGACY_ONLY if self.modern else _MODERN_ONLY
        self._blocks = {kind for kind, since in _IN_RESULTS.items() if version >= since}

    def not_found(self, uri: str, reason: str = "Resource not found") -> RPCError:
        code = errors.INVALID_PARAMS if self.modern else errors.RESOURCE_NOT_FOUND
        data = {"uri": uri} if len(uri) <= _MAX_ECHOED_URI else None
        return RPCError(code, f"{reason}: {uri!r:.200}", data)

    def client_capabilities(self, declared: types.ClientCapabilities) -> types.ClientCapabilities:
        """What of a client's declaration this revision can use."""
        if self.modern:
            return declared
        elicitation = declared.elicitation if self.version >= "2025-06-18" else None
        if self.version < "2025-11-25":
            elicitation = elicitation and types.ElicitationCapability()
            declared = replace(declared, sampling=declared.sampling and types.SamplingCapability())
        extensions = {k: v for k, v in (declared.extensions or {}).items() if k != TASKS}
        return replace(declared, elicitation=elicitation, extensions=extensions or None)

    def result(self, method: str, result: Any, meta: types.JSONObject) -> Any:
        """A handler's result as it goes out. `meta` is what a modern server adds to each."""
        if not isinstance(result, types.Result):
            # A proxy between two peers of one revision has nothing to change.
            return result if type(result) is msgspec.Raw else self._untyped(method, result, meta)
        result = self._fitted(result)
        if not self.modern:
            return result
        result = replace(
            result,
            result_type=result.result_type or "complete",
            meta={**result.meta, **meta} if result.meta else meta,
        )
        if isinstance(result, types.CacheableResult):
            result.ttl_ms = max(result.ttl_ms or 0, 0)
            result.cache_scope = result.cache_scope or "private"
        return result

    def question[Q: types.InputRequest](self, request: Q) -> Q:
        """A question as it goes out, or `CapabilityError` if the revision cannot express it."""
        params = request.params
        if isinstance(params, types.ElicitRequestURLParams):
            id = None if self.modern else params.elicitation_id or os.urandom(16).hex()
            return replace(request, params=replace(params, elicitation_id=id))
        if isinstance(params, types.CreateMessageRequestParams):
            messages = [replace(m, content=self._sampled(m.content)) for m in params.messages]
            if self.version < "2025-11-25":
                messages = [replace(m, content=b) for m in messages for b in _as_list(m.content)]
            return replace(request, params=replace(params, messages=messages))
        if isinstance(params, types.ElicitRequestFormParams) and self.version < "2025-11-25":
            fields = (params.requested_schema or {}).get("properties", {}).values()
            if any(field.get("type") == "array" for field in fields):
                raise CapabilityError(f"Revision {self.version} has no multiple-choice fields")
        return request

    def answer(self, result: Any) -> Any:
        """A client's answer as it goes out, or `CapabilityError` if the revision cannot hold it."""
        if not isinstance(result, types.CreateMessageResult):
            return result
        result = replace(result, content=self._sampled(result.content))
        if self.version >= "2025-11-25" or not isinstance(blocks := result.content, list):
            return result
        if len(blocks) == 1:
            return replace(result, content=blocks[0])
        if not all(isinstance(block, types.TextContent) for block in blocks):
            raise CapabilityError(f"In revision {self.version} a sampled message has one block")
        return replace(result, content=types.TextContent(result.text))

    def _untyped(self, method: str, result: Any, meta: types.JSONObject) -> types.JSONObject:
        """The same for the result of a custom method or a proxy, keeping fields we do not know."""
        fields = {} if result is None else result
        if not isinstance(fields, dict) or method in _DIFFERING:
            fields = codec.parse(codec.encode(fields), types.JSONObject)
        if not self.modern:
            fields = {key: value for key, value in fields.items() if key not in _STAMPS}
        if kind := _DIFFERING.get(method):
            # What is malformed or not yet complete is for the peer to judge.
            with suppress(DecodeError):
                typed = codec.parse(codec.encode(fields), kind)
                if (fitted := self._fitted(typed)) != typed:
                    fields = _apply(fields, *map(msgspec.to_builtins, (typed, fitted)))
        if not self.modern:
            return fields
        hints = {"ttlMs": 0, "cacheScope": "private"} if method in CACHEABLE else {}
        meta = {**meta, **(fields.get("_meta") or {})}
        return {"resultType": "complete", **hints, **fields, "_meta": meta}

    def _fitted(self, result: types.Result) -> types.Result:
        if isinstance(result, types.CallToolResult):
            for block in result.content:
                if type(block) is not types.TextContent:
                    result = replace(result, content=[*map(self._block, result.content)])
                    break
        elif isinstance(result, types.GetPromptResult):
            messages = [replace(m, content=self._block(m.content)) for m in result.messages]
            result = replace(result, messages=messages)
        return result if self.modern else _legacy(result)

    def _block(self, block: Any) -> Any:
        """A peer would refuse the whole result for one block that its revision lacks."""
        if _type_of(block) in self._blocks:
            return block
        if isinstance(block, types.AudioContent):
            contents = types.ResourceContents("audio:clip", None, block.data, block.mime_type)
            return types.EmbeddedResource(contents, block.annotations, meta=block.meta)
        return _as_text(block)

    def _sampled(self, content: Any) -> Any:
        if isinstance(content, list):
            return [*map(self._sampled, content)]
        if (kind := _type_of(content)) not in _IN_SAMPLING:
            return _as_text(content)
        if self.version < _IN_SAMPLING[kind]:
            raise CapabilityError(f"Revision {self.version} has no {kind} blocks in sampling")
        if isinstance(content, types.ToolResultContent):
            content = replace(content, content=[*map(self._block, content.content)])
            return content if self.modern else _structured_as_object(content)
        return content


def unsupported(version: str) -> RPCError:
    data = {"supported": list(REVISIONS), "requested": version[:200]}
    return RPCError(errors.UNSUPPORTED_VERSION, "Unsupported protocol version", data)


def _type_of(block: Any) -> Any:
    return block.get("type") if isinstance(block, dict) else getattr(block, "type", None)


def _as_text(block: Any) -> types.TextContent:
    return types.TextContent(codec.encode(block).decode())


def _legacy(result: types.Result) -> types.Result:
    result = replace(result, result_type=None)
    if isinstance(result, types.CallToolResult):
        return _structured_as_object(result)
    if isinstance(result, types.CacheableResult):
        result.ttl_ms = result.cache_scope = None
    if isinstance(result, types.ListToolsResult):
        result.tools = [_legacy_tool(tool) for tool in result.tools]
    return result


def _structured_as_object[S: (types.CallToolResult, types.ToolResultContent)](
    copy: S,
) -> S:
    if (value := copy.structured_content) is None:
        copy.structured_content = UNSET
    elif not isinstance(value, dict) and not codec.encode(value).startswith(b"{"):
        copy.structured_content = {"result": value}
    return copy


def _legacy_tool(tool: types.Tool) -> types.Tool:
    output = tool.output_schema
    if output is not None:
        output = _object_properties(output) if output.get("type") == "object" else None
    input = _object_properties(tool.input_schema)
    if input is tool.input_schema and output is tool.output_schema:
        return tool
    return replace(tool, input_schema=input, output_schema=output)


def _object_properties(schema: types.JSONObject) -> types.JSONObject:
    """Legacy revisions do not allow `true` and `false` as the schemas of top-level properties."""
    properties = schema.get("properties")
    if not isinstance(properties, dict) or bool not in map(type, properties.values()):
        return schema
    spelled: types.JSONObject = {
        name: ({} if sub else {"not": {}}) if isinstance(sub, bool) else sub
        for name, sub in properties.items()
    }
    return {**schema, "properties": spelled}


def _apply(original: Any, before: Any, after: Any) -> Any:
    """Make in `original` the change from `before` to `after`, which lack its unknown fields."""
    if before == after:
        return original
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        return list(map(_apply, original, before, after, strict=True))
    if isinstance(before, dict) and isinstance(after, dict):
        unknown = {key: value for key, value in original.items() if key not in before}
        return unknown | {k: _apply(original.get(k), before.get(k), v) for k, v in after.items()}
    return after


def _as_list(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [content]


_DIFFERING: dict[str, type[types.Result]] = {
    "tools/call": types.CallToolResult,
    "tools/list": types.ListToolsResult,
    "prompts/get": types.GetPromptResult,
}

# Newest first.
REVISIONS = {
    version: Revision(version)
    for version in ("2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
}
MODERN = REVISIONS["2026-07-28"]
LEGACY = REVISIONS["2025-11-25"]
# What an HTTP request without a session or a version header is taken to speak.
UNSTATED = REVISIONS["2025-03-26"]
