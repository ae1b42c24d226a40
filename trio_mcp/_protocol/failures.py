"""Answering a request with an error, and what a peer may learn of an exception."""

import logging

from msgspec import Raw

from .. import codec, errors, types
from ..errors import DecodeError, InvalidParamsError, MCPError, RPCError, ToolError

logger = logging.getLogger("trio_mcp")


def parse_params[T](payload: Raw | bytes | None, kind: type[T], what: str = "params") -> T:
    """Like `codec.parse`, but it raises the error that the request is answered with."""
    try:
        return codec.parse(payload, kind)
    except DecodeError as error:
        if error.code == errors.PARSE_ERROR:
            raise RPCError(error.code, str(error)) from None
        raise InvalidParamsError(f"Invalid {what}: {error}") from None


def unreadable_response(error: DecodeError) -> bytes:
    return codec.encode(codec.ErrorResponse(error.id, types.Error(error.code, str(error))))


def busy_response(id: types.RequestId, limit: int) -> bytes:
    error = types.Error(errors.OVERLOADED, f"Too many requests in flight (limit {limit})")
    return codec.encode(codec.ErrorResponse(id, error))


def deliberate(error: BaseException, where: str) -> RPCError | ToolError | None:
    """The error that a handler raised for its caller to see, if any. Others are logged."""
    causes = _leaves(error)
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
        return types.Error(errors.INTERNAL_ERROR, str(cause or "Internal error"))
    if cause.data is None:
        return types.Error(cause.code, cause.message)
    try:
        return types.Error(cause.code, cause.message, codec.parse(codec.encode(cause.data)))
    except MCPError as unwritable:
        return public_error(unwritable, where)


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [*_leaves(member) for member in error.exceptions]
    return [error]
