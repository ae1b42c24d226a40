"""Every exception that the library raises, apart from `TypeError` and `ValueError` for misuse.

MCPError
├── ToolError               the tool reported failure
├── ApprovalError           a person's approval is needed, or was denied
├── AuthError               sign-in is needed, or was refused
├── ProtocolError           the peer broke the protocol
│   └── DecodeError         ... with bytes that are not a JSON-RPC message
├── EncodeError             a value of ours has no JSON form
├── RPCError                has a JSON-RPC code; a handler raises it to answer with that code
│   ├── InvalidParamsError  -32602, -32002, or arguments refused locally
│   ├── CapabilityError     -32601, -32021, or a missing capability noticed before sending
│   └── RemoteError         any other error that the peer sent
└── TransportError          the wire failed
    └── HTTPError           ... with an HTTP status
"""

from collections.abc import Mapping
from typing import Any
lazy import time
lazy from email.utils import mktime_tz, parsedate_tz

lazy from .types import CallToolResult

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
URL_ELICITATION_REQUIRED = -32042
# The spec has no code for "busy", and wants new ones outside JSON-RPC's reserved range.
OVERLOADED = -31000

_REQUEST_AT_FAULT = {
    PARSE_ERROR,
    INVALID_REQUEST,
    HEADER_MISMATCH,
    UNSUPPORTED_VERSION,
    URL_ELICITATION_REQUIRED,
}


def brief(text: str, limit: int = 300) -> str:
    """Text that may quote a peer, without its middle if it is long. The end often says where."""
    return text if len(text) <= limit else f"{text[: limit // 3]} ... {text[-limit * 2 // 3 :]}"


def _rebuild(kind: type[MCPError], args: tuple[Any, ...]) -> MCPError:
    return kind.__new__(kind, *args)


class MCPError(Exception):
    """The root of the tree. `retryable` says whether the same request might yet succeed."""

    retryable: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        # Copying and pickling would otherwise call each constructor with the message alone.
        return _rebuild, (type(self), self.args), self.__dict__


class ToolError(MCPError):
    """A tool failed. Raise it in a tool to show the message to the caller."""

    def __init__(self, message: str, result: CallToolResult | None = None) -> None:
        super().__init__(message)
        self.result = result


class ApprovalError(MCPError):
    """A person's approval is needed, or was denied."""


class AuthError(MCPError):
    """Sign-in is needed, or was refused."""

    def __init__(
        self, message: str, *, status: int | None = None, www_authenticate: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.www_authenticate = www_authenticate


class ProtocolError(MCPError):
    """The peer broke the protocol."""


class DecodeError(ProtocolError):
    """Bytes are not a JSON-RPC message.

    `code` is the error to answer with, `id` the message's id if it was readable, and
    `is_response` whether it looked like a response, which must not be answered.
    """

    def __init__(
        self,
        message: str,
        code: int = PARSE_ERROR,
        id: int | str | None = None,
        is_response: bool = False,
    ) -> None:
        super().__init__(brief(message))
        self.code = code
        self.id = id
        self.is_response = is_response


class EncodeError(MCPError):
    """A value has no JSON form."""


class RPCError(MCPError):
    """A JSON-RPC error. `from_peer` marks one that was received, and so is not ours to send."""

    from_peer: bool = False

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(brief(message, 3000))
        self.code = code
        self.message = message
        self.data = data

    @staticmethod
    def received(code: int, message: str, data: Any = None) -> RPCError:
        """The exception for an error that the peer sent."""
        error: RPCError
        if code in (INVALID_PARAMS, RESOURCE_NOT_FOUND):  # A missing resource has one in each era.
            error = InvalidParamsError(message, data, code)
        elif code in (METHOD_NOT_FOUND, MISSING_CAPABILITY):
            error = CapabilityError(message, data, code)
        else:
            error = RemoteError(code, message, data)
        error.from_peer = True
        return error


class InvalidParamsError(RPCError):
    """The parameters were refused, by the peer or before sending."""

    def __init__(self, message: str, data: Any = None, code: int = INVALID_PARAMS) -> None:
        super().__init__(code, message, data)


class CapabilityError(RPCError):
    """The peer lacks a capability, which the message names."""

    def __init__(self, message: str, data: Any = None, code: int = MISSING_CAPABILITY) -> None:
        super().__init__(code, message, data)


class RemoteError(RPCError):
    """The peer answered with a JSON-RPC error that has no class of its own."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(code, message, data)
        self.retryable = code not in _REQUEST_AT_FAULT

    def __str__(self) -> str:
        return f"{self.args[0]} (code {self.code})"


class TransportError(MCPError):
    """The wire failed. Unless `may_have_run` is false, the peer may have acted on the request."""

    retryable = True

    def __init__(
        self,
        message: str,
        *,
        may_have_run: bool = True,
        exit_code: int | None = None,
        stderr: str = "",
    ) -> None:
        super().__init__(message)
        self.may_have_run = may_have_run
        self.exit_code = exit_code
        self.stderr = stderr


class HTTPError(TransportError):
    """An HTTP answer that is not a JSON-RPC one. `body` is its start."""

    def __init__(self, status: int, headers: Mapping[str, str], body: str) -> None:
        super().__init__(f"HTTP {status}: {body!r}", may_have_run=not 300 <= status < 500)
        self.status = status
        self.headers = {name.lower(): value for name, value in headers.items()}
        self.body = body
        self.www_authenticate = self.headers.get("www-authenticate")
        self.retryable = status in (408, 429) or status >= 500

    @property
    def retry_after(self) -> float | None:
        """Seconds that the server asked us to wait, if it said."""
        value = self.headers.get("retry-after", "")
        if value.isdecimal():
            return float(value)
        try:
            date = parsedate_tz(value)
            return max(0.0, mktime_tz(date) - time.time()) if date else None
        except ValueError, OverflowError:
            return None
