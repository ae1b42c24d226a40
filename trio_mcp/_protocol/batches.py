"""JSON-RPC batches, on any transport."""

from collections.abc import Callable

from .. import codec
from ..errors import DecodeError
from .revisions import Revision


def split(line: bytes, revision: Revision | None) -> list[bytes]:
    """The messages in `line`, or none unless it is a batch and the revision has those."""
    try:
        return codec.split_batch(line) if revision and revision.batches else []
    except DecodeError:
        return []


def collector(count: int, done: Callable[[bytes | None], object]) -> Callable[[bytes | None], None]:
    """A function to call with each of `count` responses, or with `None` where there is none.

    After the last, `done` gets the batch's response, or `None` if that would be empty.
    """
    responses: list[bytes | None] = []

    def collect(response: bytes | None) -> None:
        responses.append(response)
        if len(responses) == count:
            done(b"[%b]" % b",".join(filter(None, responses)) if any(responses) else None)

    return collect
