"""Mending the slips that models make in arguments, once validation has refused them as sent."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

from .. import codec
from .._lenient import mended
from .._protocol.failures import parse_params
from .._protocol.schema_walk import resolve
from ..errors import DecodeError
from ..types import JSONObject

_KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    Raw: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_MAX_DEPTH = 32
_MAX_OPTIONS = 256
# A larger float may have been rounded when it was read, and be another number than was sent.
_EXACT = 2**53


_Decode = Callable[[bytes], Any]
_decode_digits = msgspec.json.Decoder(float_hook=Raw).decode


def repair(arguments: JSONObject, schema: JSONObject, decode: _Decode = codec.parse) -> JSONObject:
    """Read JSON that came as text, `2.0` as `2`, and `null` for an optional value as absent."""
    return dict(_repair(arguments, _options([schema], schema), schema, _MAX_DEPTH, decode))


def repair_json(arguments: Raw | bytes, schema: JSONObject) -> bytes:
    """The same for JSON. A number keeps its digits, which a `Decimal` would miss."""
    parse_params(arguments, JSONObject, "arguments")  # for its errors
    return codec.encode(repair(_decode_digits(mended(bytes(arguments))), schema, _exactly))


def _exactly(data: bytes) -> Any:
    codec.parse(data)  # for its errors
    return _decode_digits(mended(data))


def _repair(
    value: Any, options: list[JSONObject], root: JSONObject, depth: int, decode: _Decode
) -> Any:
    kinds = _kinds(options)
    if isinstance(value, str) and kinds and "string" not in kinds:
        value = _parsed(value, kinds, decode)
    if isinstance(value, float | Raw) and "integer" in kinds:
        number = value if isinstance(value, float) else float(bytes(value))
        return int(number) if number.is_integer() and abs(number) < _EXACT else value
    if not depth or not options:
        return value
    if isinstance(value, list):
        items = _options([s for o in options for s in (o.get("items"), o.get("prefixItems"))], root)
        return [_repair(item, items, root, depth - 1, decode) for item in value]
    if not isinstance(value, dict):
        return value
    repaired = {}
    for key, item in value.items():
        schemas = [o.get("properties", {}).get(key, o.get("additionalProperties")) for o in options]
        member = _options(schemas, root)
        refuses_null = (allowed := _kinds(member)) and "null" not in allowed
        # An entry of a map is data, and has no default to stand in for it.
        is_field = any(key in option.get("properties", ()) for option in options)
        is_optional = is_field and not any(key in o.get("required", ()) for o in options)
        if not (item is None and refuses_null and is_optional):
            repaired[key] = _repair(item, member, root, depth - 1, decode)
    return repaired


def _parsed(text: str, kinds: set[str], decode: _Decode) -> Any:
    try:
        value = decode(text.encode())
    except DecodeError:
        return text
    kind = _KINDS[type(value)]
    if isinstance(value, float) and "number" not in kinds and abs(value) >= _EXACT:
        return text
    is_number = kind in ("integer", "number") and kinds & {"integer", "number"}
    return value if kind in kinds or is_number else text


def _options(schemas: list[Any], root: JSONObject) -> list[JSONObject]:
    """The given schemas, and those that they offer as alternatives or refer to."""
    found: list[JSONObject] = []
    while schemas and len(found) < _MAX_OPTIONS:
        schema = schemas.pop()
        if isinstance(schema, list):
            schemas += schema
        elif isinstance(schema, dict) and not any(schema is seen for seen in found):
            found.append(schema)
            schemas += [schema.get(key) for key in ("anyOf", "oneOf", "allOf")]
            schemas.append(resolve(root, schema.get("$ref")))
    return found


def _kinds(options: list[JSONObject]) -> set[str]:
    kinds: set[str] = set()
    for option in options:
        declared = option.get("type", [])
        kinds.update([declared] if isinstance(declared, str) else declared)
        values = [option["const"]] if "const" in option else option.get("enum", ())
        kinds.update(_KINDS.get(type(value), "object") for value in values)
    return kinds
