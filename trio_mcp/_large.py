"""Keeping the cost of a byte in a large message at what it is in a small one."""

from functools import cache

# Bytes from which a pass over a message costs more than a look at its parts.
LARGE = 2**16


@cache
def keep_buffers() -> None:
    """Have glibc use the buffers of large messages again: fresh pages cost more than JSON does.

    It keeps freed memory up to twice the largest block below 32 MiB that it has seen freed. This
    one is never touched, so it takes none.
    """
    bytes(31 * 2**20)
