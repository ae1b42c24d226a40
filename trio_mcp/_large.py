"""Keeping the cost of a byte in a large message at what it is in a small one."""

import gc
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

# Bytes from which a pass over a message costs more than a look at its parts.
LARGE = 2**16


@cache
def keep_buffers() -> None:
    """Have glibc use the buffers of large messages again: fresh pages cost more than JSON does.

    It keeps freed memory up to twice the largest block below 32 MiB that it has seen freed. This
    one is never touched, so it takes none.
    """
    bytes(31 * 2**20)


def uncollected(decode: Callable[..., T], *args: Any) -> T:
    """Decode with no garbage collection half way, as Python does by itself from 3.12 on.

    Each would take the parts for long-lived, and so bring on a pass over the whole heap.
    """
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        return decode(*args)
    finally:
        if was_enabled:
            gc.enable()
