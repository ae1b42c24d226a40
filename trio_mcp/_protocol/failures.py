"""What a peer may learn of an exception."""

import logging
from collections.abc import Iterator

from .. import codec, types
from ..errors import INTERNAL_ERROR, MCPError, RPCError, ToolError

logger = logging.getLogger("trio_mcp")


def deliberate(error: BaseException, where: str) -> RPCError | ToolError | None:
    """The error that a handler raised for its caller to see, if any. Others are logged."""
    causes = list(_leaves(error))
    meant = [
        cause
        for cause in causes
        if isinstance(cause, ToolError) or (isinstance(cause, RPCError) and not cause.from_peer)
    ]
    if len(meant) < len(causes):
        logger.error("%r failed", where, exc_info=error)
    return meant[0] if meant else None


def public_error(error: BaseException, where: str) -> types.Error:
    """What the peer may know of a failure. The text of an unexpected one could hold secrets."""
    cause = deliberate(error, where)
    if not isinstance(cause, RPCError):
        return types.Error(INTERNAL_ERROR, str(cause or "Internal error"))
    if cause.data is None:
        return types.Error(cause.code, cause.message)
    try:
        return types.Error(cause.code, cause.message, codec.parse(codec.encode(cause.data)))
    except MCPError as unwritable:
        return public_error(unwritable, where)


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _leaves(member)
    else:
        yield error
