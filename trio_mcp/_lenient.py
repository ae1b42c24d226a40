"""The codec's slow path, for JSON that the spec allows and msgspec refuses.

That is half of a surrogate pair, `2.0` for an integer, and a content block of an unknown type.
"""

import math
import re
from codecs import BOM_UTF8
from functools import lru_cache
from pathlib import PurePath
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec
from msgspec import Raw, Struct

from .types import TextContent, UnknownContent

# Whole escapes are consumed in order, so that the `u` after an escaped backslash is not one.
_ESCAPE = re.compile(
    rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F][0-9a-fA-F]{2}))"
)


def decode(data: bytes, kind: Any) -> Any:
    data = _ESCAPE.sub(lambda m: rb"\ufffd" if m[1] else m[0], data.removeprefix(BOM_UTF8))
    return _build(msgspec.json.decode(data, type=Raw), kind, "$")


def without_surrogates(value: Any) -> Any:
    return _scrub(msgspec.to_builtins(value, builtin_types=[Raw], enc_hook=encode_other))


def find_non_finite(value: Any, encoded: bytes) -> str | None:
    """The path to a NaN or an infinity in `value`, which msgspec has silently encoded as null."""
    if b"null" not in encoded:
        return None
    plain = msgspec.to_builtins(value, builtin_types=[Raw], enc_hook=encode_other, str_keys=True)
    # Comparing runs in C, and spares most values the walk.
    return None if plain == msgspec.json.decode(encoded) else _find_non_finite(plain)


def _find_non_finite(value: Any) -> str | None:
    if isinstance(value, float):
        return None if math.isfinite(value) else ""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if (path := _find_non_finite(item)) is not None:
                return (f".{key}" if isinstance(value, dict) else f"[{key}]") + path
    return None


def encode_other(value: object) -> str:
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"a value of type {type(value).__name__} has no JSON form")


def _scrub(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {_scrub(key): _scrub(item) for key, item in value.items()}
    return [_scrub(item) for item in value] if isinstance(value, list | tuple) else value


def _build(raw: Raw, kind: Any, path: str) -> Any:
    """Decode `raw` as `kind`, taking apart only what does not decode whole."""
    try:
        return msgspec.json.decode(raw, type=kind)
    except msgspec.ValidationError as error:
        reason, _, rest = str(error).partition(" - at `$")
        failure = msgspec.ValidationError(f"{reason} - at `{path}{rest or '`'}")
    options = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    first = bytes(memoryview(raw)[:1])
    if first not in b"{[":
        value = msgspec.json.decode(raw)
        if int in options and isinstance(value, float) and value.is_integer():
            return int(value)
    elif first == b"[":
        for item_kind in (get_args(option)[0] for option in options if get_origin(option) is list):
            items = msgspec.json.decode(raw, type=list[Raw])
            return [_build(item, item_kind, f"{path}[{n}]") for n, item in enumerate(items)]
    elif (built := _build_object(raw, options, path)) is not None:
        return built
    raise failure


def _build_object(raw: Raw, options: tuple[Any, ...], path: str) -> Any:
    members = msgspec.json.decode(raw, type=dict[str, Raw])
    for option in options:
        if get_origin(option) is dict:
            item_kind = get_args(option)[1]
            return {key: _build(item, item_kind, f"{path}[...]") for key, item in members.items()}
        if not (isinstance(option, type) and issubclass(option, Struct)):
            continue
        config = option.__struct_config__
        if (
            config.tag_field
            and msgspec.json.decode(members.get(config.tag_field, b"0")) != config.tag
        ):
            continue
        fields = _fields(option)
        if config.forbid_unknown_fields or any(
            field.required and field.encode_name not in members for field in fields
        ):
            return None
        values = {
            field.name: _build(members[name], field.type, f"{path}.{name}")
            for field in fields
            if (name := field.encode_name) in members
        }
        try:
            return option(**values)
        except (TypeError, ValueError):
            return None
    block = msgspec.json.decode(raw) if TextContent in options else {}
    return UnknownContent(block) if isinstance(block.get("type"), str) else None


_fields = lru_cache(maxsize=1024)(msgspec.structs.fields)
