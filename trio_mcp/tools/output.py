"""What a function returned, as the result of a tool."""

from collections.abc import Awaitable, Collection, Coroutine, Iterable, Sequence
from decimal import Decimal
from enum import Flag
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec
from msgspec.structs import replace

from .. import codec, types
from .._misuse import expect
from .._protocol.failures import deliberate
from .._protocol.finite import find_non_finite
from .._protocol.schema import PeerSchema, Schema
from ..errors import RPCError, ToolError
from .hints import decoder_for, holds, holds_fields, schema_for, unaliased
from .undeclared import drop_undeclared, has_classes

BLOCKS = (*get_args(types.ContentBlock), types.UnknownContent)
_CONTENT = (*BLOCKS, types.ResourceContents)
_BLOCK_OR_TEXT = (str, *_CONTENT)
_decode = msgspec.json.Decoder().decode


class Output:
    """A `str` is text, and content blocks are themselves. Other values are also structured."""

    def __init__(self, hint: Any, schema: types.JSONObject | None) -> None:
        hint = hint if schema is None else Any  # A plain schema replaces it.
        self.schema = schema
        self._given = None if schema is None else Schema(schema)
        self._check = None
        self._wrapped = False
        self._classes = classes_of(hint)
        self._is_text = hint is str
        self._lists_blocks = get_origin(hint) is list and _is_content(hint)
        # A value of exactly the hinted scalar type needs no further check.
        self._scalar = hint if hint in (int, bool) else None
        if hint not in (Any, str, type(None)) and not _is_content(hint):
            self.schema = schema_for(hint)
            self._check = decoder_for(hint)
            if self.schema.get("type") != "object":
                # Legacy revisions need an object, and callers should see the same in every era.
                self._wrapped = True
                wrapper = msgspec.defstruct("Result", [("result", hint)])
                self.schema = schema_for(wrapper)
                del self.schema["title"]
            if holds(hint, Decimal, Flag):  # Their decoder takes more than their schema does.
                self._given = PeerSchema(self.schema)  # A hint's pattern is Python's.

    def result(self, value: Any) -> types.CallToolResult:
        if type(value) is self._scalar:
            text = types.TextContent(codec.encode(value).decode())
            return types.CallToolResult([text], {"result": value})
        if type(value) is str and self.schema is None:
            return types.CallToolResult([types.TextContent(value)])
        if self._is_text and not isinstance(value, (*_BLOCK_OR_TEXT, types.CallToolResult)):
            raise ToolError(f"The tool's result is {type(value).__name__}, and its hint says str")
        if self.schema is None and (content := self._as_content(value)) is not None:
            return types.CallToolResult(content)
        if isinstance(result := value, types.CallToolResult):
            expect("content", result.content, list | tuple, "a list of blocks")
            refuse_nan(result.structured_content)
        else:
            result = self._structured(value)
        if self._given and not result.is_error:
            structured = codec.parse(codec.encode(result.structured_content))
            if problem := self._given.problem(structured):
                raise ToolError(f"The result does not match the output schema: {problem}")
        return result

    def _as_content(self, value: Any) -> list[Any] | None:
        if isinstance(value, _BLOCK_OR_TEXT):
            return [as_block(value)]
        if not isinstance(value, list | tuple):
            return [] if value is None else None
        if not (self._lists_blocks or any(isinstance(item, _CONTENT) for item in value)):
            return None
        others = [None if isinstance(item, _BLOCK_OR_TEXT) else item for item in value]
        texts = codec.parse(as_json(others, self._classes)[0], list[msgspec.Raw])
        return [
            as_block(item if isinstance(item, _BLOCK_OR_TEXT) else bytes(text).decode())
            for item, text in zip(value, texts, strict=True)
        ]

    def _structured(self, value: Any) -> types.CallToolResult:
        data, structured = as_json(value, self._classes)
        if self._check is not None:
            try:
                self._check(data)
            except msgspec.ValidationError as error:
                raise ToolError(f"The result does not match the output schema: {error}") from None
        text = structured if isinstance(value, str) else data.decode()
        if self._wrapped or (self.schema is None and not isinstance(structured, dict)):
            structured = {"result": structured}
        return types.CallToolResult([types.TextContent(text)], structured)


def classes_of(hint: Any) -> types.JSONObject | None:
    """The schema that says which fields of a returned value may be sent, if the hint has one."""
    plain = _without_content(hint)
    try:
        schema = schema_for(plain)
    except TypeError:
        if holds_fields(plain):
            raise
        return None  # Not every function has to return JSON.
    return schema if has_classes(schema) else None


def _without_content(hint: Any, is_item: bool = False) -> Any:
    """The hint with `None` for what is sent as it is: alone, or as an item of a list."""
    origin, parts = get_origin(hint := unaliased(hint)), get_args(hint)
    if origin in (Annotated, Awaitable, Coroutine) and parts:
        return _without_content(parts[-1 if origin is Coroutine else 0], is_item)
    if origin is Union:
        return Union[tuple(_without_content(part, is_item) for part in parts)]  # noqa: UP007
    if origin in (list, tuple, Sequence, Collection, Iterable) and parts and not is_item:
        kind: Any = tuple if origin is tuple else list
        items = tuple(_without_content(part, True) for part in parts)
        return None if all(item in (None, type(None), ...) for item in items) else kind[items]
    is_own = isinstance(hint, type) and issubclass(hint, (*_BLOCK_OR_TEXT, bytes, types.Result))
    return None if is_own else hint


def as_json(value: Any, classes: types.JSONObject | None) -> tuple[bytes, Any]:
    """A result as bytes and as plain values, with only the fields that its schema declares."""
    data = codec.encode(value)
    refuse_nan(value, data, plain := _decode(data))
    return codec.encode(plain) if classes and drop_undeclared(plain, classes) else data, plain


def refuse_nan(value: Any, data: bytes | None = None, plain: Any = None) -> None:
    """`data` and `plain` are the value as JSON and as read back, if the caller has them."""
    if (path := find_non_finite(value, data or codec.encode(value), plain)) is not None:
        raise ToolError(f"The function's `result{path}` is not a finite number")


def failure(message: str) -> types.CallToolResult:
    return types.CallToolResult([types.TextContent(message)], is_error=True)


def failure_from(error: BaseException, name: str) -> types.CallToolResult:
    """The result for an exception. Raises an `RPCError` that the tool meant for its caller."""
    cause = deliberate(error, name)
    if isinstance(cause, RPCError):
        raise cause
    if cause is None:
        return failure(f"{name} failed with an internal error")
    return replace(cause.result, is_error=True) if cause.result else failure(str(cause))


def as_block(value: Any) -> Any:
    if isinstance(value, types.ResourceContents):
        return types.EmbeddedResource(value)
    return types.TextContent(value) if isinstance(value, str) else value


def _is_content(hint: Any) -> bool:
    return holds(hint, *_CONTENT, types.CallToolResult, in_fields=False)
