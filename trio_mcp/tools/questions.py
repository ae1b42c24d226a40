"""What a call can ask of its client. Each question builds its request and reads its answer."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, overload

import msgspec

from .. import codec, types
from .._protocol.finite import find_non_finite_decimal
from .._protocol.schema import Schema
from ..errors import DecodeError, InvalidParamsError
from .hints import decoder_for, refuse_hidden_fields, schema_for, unaliased
from .repair import repair

_PRIMITIVES = ("string", "number", "integer", "boolean")


class Question[T]:
    """A request as it stands, whose answer is plain JSON. `key` names it on a modern wire."""

    def __init__(self, request: types.InputRequest, *, key: str | None = None) -> None:
        self.request = request
        self.key = key

    def read(self, answer: types.JSONObject) -> T:
        return answer  # type: ignore[return-value]


class Elicit[T](Question[T | None]):
    """A form. The answer is a value of `kind`, or `None` unless the user accepted.

    `kind` is a primitive, a choice of strings or `list[...]` of one, a flat struct, dataclass or
    TypedDict of those, or a JSON Schema. A choice is an enum, a `Literal` or a plain list.
    """

    _schema: types.JSONObject
    _decode: Any

    @overload
    def __init__(self, message: str, kind: type[T], *, key: str | None = None) -> None: ...
    @overload
    def __init__(self: Elicit[Any], message: str, kind: Any, *, key: str | None = None) -> None: ...
    def __init__(self, message: str, kind: Any, *, key: str | None = None) -> None:
        if isinstance(kind, list | tuple):
            kind = Literal[tuple(kind)]
        self._schema, self._decode, self._wrapped = (
            (dict(kind), None, False) if isinstance(kind, Mapping) else _form(unaliased(kind))
        )
        params = types.ElicitRequestFormParams(message, self._schema)
        super().__init__(types.ElicitRequest(params), key=key)

    def read(self, answer: types.JSONObject) -> T | None:
        result = _parse(answer, types.ElicitResult)
        if result.action != "accept":
            return None
        content = result.content or {}
        try:
            if self._decode is not None:
                value = self._decode(codec.encode(repair(content, self._schema)))
                if (path := find_non_finite_decimal(value, content)) is None:
                    return value.value if self._wrapped else value  # type: ignore[no-any-return]
                problem: str | None = f"`${path}` is not a finite number"
            elif not (problem := Schema(self._schema).problem(content)):
                return content  # type: ignore[return-value]
        except msgspec.ValidationError as error:
            problem = str(error)
        raise InvalidParamsError(f"The answer does not fit the question: {problem}")


class ElicitURL(Question[bool]):
    """Send the user to a web page. The answer says whether they agreed to go."""

    def __init__(self, message: str, url: str, *, key: str | None = None) -> None:
        params = types.ElicitRequestURLParams(message, mode="url", url=url)
        super().__init__(types.ElicitRequest(params), key=key)

    def read(self, answer: types.JSONObject) -> bool:
        return _parse(answer, types.ElicitResult).action == "accept"


class Sample(Question[types.CreateMessageResult]):
    """Ask the client's model. `options` are fields of `CreateMessageRequestParams`."""

    def __init__(
        self,
        prompt: str | Sequence[types.SamplingMessage],
        *,
        max_tokens: int = 1024,
        key: str | None = None,
        **options: Any,
    ) -> None:
        if isinstance(prompt, str):
            prompt = [types.SamplingMessage("user", types.TextContent(prompt))]
        params = types.CreateMessageRequestParams(list(prompt), max_tokens, **options)
        super().__init__(types.CreateMessageRequest(params), key=key)

    def read(self, answer: types.JSONObject) -> types.CreateMessageResult:
        return _parse(answer, types.CreateMessageResult)


class Roots(Question[list[types.Root]]):
    """Ask which folders the client lets the server work in."""

    def __init__(self, *, key: str | None = None) -> None:
        super().__init__(types.ListRootsRequest(types.RequestParams()), key=key)

    def read(self, answer: types.JSONObject) -> list[types.Root]:
        return _parse(answer, types.ListRootsResult).roots


def _parse[T](answer: types.JSONObject, kind: type[T]) -> T:
    try:
        return codec.parse(codec.encode(answer), kind)
    except DecodeError as error:
        raise InvalidParamsError(f"The answer is not a valid {kind.__name__}: {error}") from None


@lru_cache(maxsize=256)
def _form(kind: Any) -> tuple[types.JSONObject, Any, bool]:
    wrapped = "properties" not in schema_for(kind)
    if wrapped:
        kind = msgspec.defstruct("Answer", [("value", kind)])
    schema = schema_for(kind)
    refuse_hidden_fields(kind)
    fields = {name: _field(name, field) for name, field in schema["properties"].items()}
    form = {"type": "object", "properties": fields, "required": schema.get("required", [])}
    return form, decoder_for(kind), wrapped


def _field(name: str, schema: types.JSONObject) -> types.JSONObject:
    """A property in the narrow form that elicitation allows, which has no null."""
    options = [option for option in schema.get("anyOf", ()) if option.get("type") != "null"]
    field = {**options[0], **schema} if len(options) == 1 else dict(schema)
    field = {key: value for key, value in field.items() if key != "anyOf" and value is not None}
    choices = field.get("items", field).get("enum")
    if choices and all(isinstance(choice, str) for choice in choices):
        if "items" in field:
            return {**field, "items": {"type": "string", "enum": choices}}
        return {**field, "type": "string"}
    if field.get("format") not in (None, "email", "uri", "date", "date-time"):
        del field["format"]
    if field.get("type") not in _PRIMITIVES:
        raise TypeError(f"A form cannot ask for `{name}`: use a primitive, or choices of strings")
    return field
