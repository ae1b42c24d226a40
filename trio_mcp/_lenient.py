"""The codec's slow path, for JSON that the spec allows and msgspec refuses.

That is half of a surrogate pair, `2.0` for an integer, and a content block of an unknown type.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from pathlib import PurePath
from typing import Any, Union, get_args, get_origin

import msgspec
from msgspec import Raw, Struct

from .types import TextContent, UnknownContent

# Whole escapes are consumed in order, so that the `u` after an escaped backslash is not one.
_ESCAPE = re.compile(
    rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F][0-9a-fA-F]{2}))"
)
_MAX_DECODERS = 1024


# The codec indexes this directly, which costs far less than a call to `lru_cache`.
decoders: dict[Any, Callable[[Any], Any]] = {}


def _decoder(kind: Any) -> Callable[[Any], Any]:
    if (found := decoders.get(kind)) is None:
        if len(decoders) >= _MAX_DECODERS:
            decoders.clear()
        found = decoders[kind] = msgspec.json.Decoder(kind).decode
    return found


def decode(data: bytes, kind: Any) -> Any:
    return _build(_decoder(Raw)(mended(data)), kind, "$")


def mended(data: bytes) -> bytes:
    return _ESCAPE.sub(lambda m: rb"\ufffd" if m[1] else m[0], data.removeprefix(BOM_UTF8))


def without_surrogates(value: Any) -> Any:
    return _scrub(msgspec.to_builtins(value, builtin_types=[Raw], enc_hook=encode_other))


def encode_other(value: object) -> str:
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"a value or key of type {type(value).__name__} has no JSON form")


def _scrub(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {_scrub(key): _scrub(item) for key, item in value.items()}
    return [_scrub(item) for item in value] if isinstance(value, list | tuple) else value


def _build(raw: Raw, kind: Any, path: str) -> Any:
    """Decode `raw` as `kind`, taking apart only what does not decode whole."""
    try:
        return _decoder(kind)(raw)
    except msgspec.ValidationError as error:
        failure = str(error)
    options = get_args(kind) if get_origin(kind) is Union else (kind,)
    first = memoryview(raw)[0]
    if first in b"-0123456789" and int in options:
        with suppress(msgspec.ValidationError, ArithmeticError):
            # A float refuses what is out of range, but would round a large number.
            _decoder(float)(raw)
            if (exact := Decimal(bytes(raw).decode())) == int(exact):
                return int(exact)
    elif first in b"[":
        for item_kind in (get_args(option)[0] for option in options if get_origin(option) is list):
            items = _decoder(list[Raw])(raw)
            return [_build(item, item_kind, f"{path}[{n}]") for n, item in enumerate(items)]
    elif first in b"{" and (built := _build_object(raw, options, path)) is not None:
        return built
    reason, _, rest = failure.partition(" - at `$")
    raise msgspec.ValidationError(f"{reason} - at `{path}{rest or '`'}")


def _build_object(raw: Raw, options: tuple[Any, ...], path: str) -> Any:
    members = _decoder(dict[str, Raw])(raw)
    for option in options:
        if get_origin(option) is dict and get_args(option)[0] is str:
            item_kind = get_args(option)[1]
            return {key: _build(item, item_kind, f"{path}[...]") for key, item in members.items()}
        if isinstance(option, type) and issubclass(option, Struct):
            config = option.__struct_config__
            tag = config.tag_field and _decoder(Any)(members.get(config.tag_field, b"null"))
            if tag == config.tag or (tag is None and len(options) == 1):
                is_plain = not (config.forbid_unknown_fields or config.array_like)
                return _build_struct(members, option, path) if is_plain else None
    block = _decoder(Any)(raw) if TextContent in options and len(options) > 1 else {}
    return UnknownContent(block) if isinstance(block.get("type"), str) else None


def _build_struct(members: dict[str, Raw], kind: type[Struct], path: str) -> Struct:
    values = {}
    for field in _fields(kind):
        if (name := field.encode_name) in members:
            values[field.name] = _build(members[name], field.type, f"{path}.{name}")
        elif field.required:
            raise msgspec.ValidationError(f"Object missing required field `{name}` - at `{path}`")
    try:
        return kind(**values)
    except (TypeError, ValueError) as error:
        raise msgspec.ValidationError(f"{error} - at `{path}`") from None


_fields = lru_cache(maxsize=1024)(msgspec.structs.fields)
