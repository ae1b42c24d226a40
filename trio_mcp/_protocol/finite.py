"""Finding the numbers that JSON cannot hold."""

import math
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from .._large import LARGE
from .._lenient import encode_other
from ..errors import brief


def find_non_finite(value: Any, encoded: bytes, decoded: Any = None) -> str | None:
    """The path to a NaN or an infinity in `value`, which msgspec has silently encoded as null.

    A caller that has read `encoded` back already gives that as `decoded`.
    """
    if (len(encoded) > LARGE and _has_few_parts_and_no_float(value)) or b"null" not in encoded:
        return None
    plain = msgspec.to_builtins(value, builtin_types=[Raw], enc_hook=encode_other, str_keys=True)
    # Comparing runs in C, and spares most values the walk.
    with suppress(msgspec.DecodeError):  # from half of a surrogate pair in a `Raw`
        if plain == (decoded or msgspec.json.decode(encoded)):
            return None
    return (path := _find_non_finite(plain)) and brief(path)


def _has_few_parts_and_no_float(value: Any) -> bool:
    parts = [value]
    for part in parts:
        if isinstance(part, dict | list) and len(parts) + len(part) < 100:
            parts += part.values() if isinstance(part, dict) else part
        elif not isinstance(part, str | int | Raw | None):
            return False
    return True


def _find_non_finite(value: Any) -> str | None:
    if isinstance(value, float):
        return None if math.isfinite(value) else ""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if (path := _find_non_finite(item)) is not None:
                return (f".{key}" if isinstance(value, dict) else f"[{key}]") + path
    return None
