"""Finding the numbers that JSON cannot hold."""

import math
from collections import deque
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw

from .. import codec
from .._large import LARGE
from .._lenient import encode_other
from ..errors import EncodeError, brief


def encode_finite(value: Any, name: str) -> bytes:
    """Like `codec.encode`, but a NaN is an error, since `null` could be read as a default."""
    return refuse_non_finite(value, codec.encode(value), name)


def refuse_non_finite(value: Any, encoded: bytes, name: str) -> bytes:
    if (path := find_non_finite(value, encoded)) is not None:
        raise EncodeError(f"Cannot send `{name}{path}`: JSON has only finite numbers")
    return encoded


def find_non_finite(value: Any, encoded: bytes, decoded: Any = None) -> str | None:
    """The path to a NaN or an infinity in `value`, which msgspec has silently encoded as null.

    A caller that has read `encoded` back already gives that as `decoded`.
    """
    if (len(encoded) > LARGE and _has_few_parts_and_no_float(value)) or b"null" not in encoded:
        return None
    plain = _plain(value, Raw)
    # Comparing runs in C, and spares most values the walk.
    with suppress(msgspec.DecodeError):  # from half of a surrogate pair in a `Raw`
        if plain == (decoded or msgspec.json.decode(encoded)):
            return None
    return (path := _find_non_finite(plain)) and brief(path)


def find_non_finite_decimal(value: Any, sent: Any) -> str | None:
    """These travel as text, so JSON does not keep them out. `value` was decoded from `sent`."""
    plain = _plain(value, Raw, Decimal)
    with suppress(RecursionError):  # In so deep a value, even a default is refused.
        plain = _without_defaults(plain, sent)
    path = _find_non_finite(plain)
    return path and brief(path)


def _without_defaults(value: Any, sent: Any) -> Any:
    # The keys of a map may have changed their spelling, as those of a class cannot.
    if isinstance(value, dict) and isinstance(sent, dict) and sent.keys() <= value.keys():
        return {key: _without_defaults(value[key], sent[key]) for key in sent}
    if isinstance(value, list | tuple) and isinstance(sent, list):
        return list(map(_without_defaults, value, sent, strict=False))
    return value


def _plain(value: Any, *kept: type) -> Any:
    return msgspec.to_builtins(value, builtin_types=kept, enc_hook=encode_other, str_keys=True)


def _has_few_parts_and_no_float(value: Any) -> bool:
    parts = [value]
    for part in parts:
        if isinstance(part, dict | list) and len(parts) + len(part) < 100:
            parts += part.values() if isinstance(part, dict) else part
        elif not isinstance(part, str | int | Raw | None):
            return False
    return True


def _is_finite(number: float | Decimal) -> bool:
    return number.is_finite() if isinstance(number, Decimal) else math.isfinite(number)


def _find_non_finite(value: Any) -> str | None:
    # Not by recursion, since JSON may be far deeper than Python's calls. A trail is the way back.
    queue: deque[tuple[Any, Any]] = deque([(value, None)])
    while queue:
        value, trail = queue.popleft()
        if isinstance(value, dict):
            queue += ((item, (".{}", key, trail)) for key, item in value.items())
        elif isinstance(value, list | tuple):
            queue += ((item, ("[{}]", n, trail)) for n, item in enumerate(value))
        elif isinstance(value, float | Decimal) and not _is_finite(value):
            steps = []
            while trail:
                form, key, trail = trail
                steps.append(form.format(key))
            return "".join(reversed(steps))
    return None
