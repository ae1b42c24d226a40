"""JSON-RPC messages to and from bytes, with no I/O.

`decode` reads the envelope and leaves `params` or `result` as `msgspec.Raw`; `parse` then reads
that as the type which the method calls for. Both try one strict pass in C, and look closer only
when it fails.
"""

import re
from typing import Any, ClassVar, Literal, overload

import msgspec
from msgspec import UNSET, Raw, UnsetType

from . import _lenient
from ._large import LARGE, keep_buffers
from .errors import INVALID_REQUEST, PARSE_ERROR, DecodeError, EncodeError
from .types import Error, RequestId

__all__ = [
    "ErrorResponse",
    "Message",
    "Notification",
    "Request",
    "Response",
    "decode",
    "encode",
    "parse",
    "split_batch",
]


class _Message(msgspec.Struct, tag_field="jsonrpc", tag="2.0", omit_defaults=True, gc=False):
    jsonrpc: ClassVar[str] = "2.0"


class Request(_Message):
    id: RequestId
    method: str
    params: Any = None


class Notification(_Message):
    method: str
    params: Any = None


class Response(_Message):
    id: RequestId
    result: Any


class ErrorResponse(_Message):
    id: RequestId | None = None
    error: Error = None  # type: ignore[assignment]  # required, but `id` comes first on the wire


Message = Request | Notification | Response | ErrorResponse

_ABSENT = Raw()
_NULL = Raw(b"null")


class _Envelope(msgspec.Struct, gc=False):
    jsonrpc: Literal["2.0"]
    id: RequestId | UnsetType | None = UNSET
    method: str | None = None
    params: Raw = _NULL
    result: Raw = _ABSENT
    error: Error | None = None


class _Loose(msgspec.Struct):
    id: Any = None
    method: Any = None
    result: Raw = _ABSENT
    error: Raw = _ABSENT


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_encode = msgspec.json.Encoder(enc_hook=_lenient.encode_other).encode
_decoders = _lenient.decoders
_FAILURES = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)
_LF, _CR = b"\n\r"


def decode(line: bytes) -> Message:
    """Read one message, or raise `DecodeError`. Absent params are `None`."""
    try:
        # msgspec does not check the encoding of what it leaves raw. `parse` checks what it reads,
        # so a large payload is spared a second pass.
        if len(line) > LARGE:
            keep_buffers()
        elif not line.isascii():
            line.decode()
        envelope = _decode_envelope(line)
    except _FAILURES:
        envelope = _decode_closely(line)
    id, method = envelope.id, envelope.method
    if method is not None:
        if (params := envelope.params) == _NULL:
            params = None
        if id is UNSET:
            return Notification(method, params)
        if id is None:
            raise _invalid(line, "the id of a request must be a string or an integer")
        return Request(id, method, params)
    if envelope.error is not None:
        return ErrorResponse(None if id is UNSET else id, envelope.error)
    if id is None or id is UNSET or not envelope.result:
        raise _invalid(line, "it needs a `method`, an `error`, or an `id` with a `result`")
    return Response(id, envelope.result)


@overload
def parse[T](payload: Raw | bytes | None, type: type[T]) -> T: ...
@overload
def parse(payload: Raw | bytes | None, type: Any = Any) -> Any: ...
def parse(payload: Raw | bytes | None, type: Any = Any) -> Any:
    """Read `params`, a `result` or any other JSON as `type`, or raise `DecodeError`."""
    if payload is None:
        payload = b"{}"
    try:
        return _decoders[type](payload)
    except (*_FAILURES, KeyError):  # The slow path also makes the decoder for a new type.
        pass
    try:
        return _lenient.decode(bytes(payload), type)
    except msgspec.ValidationError as error:
        raise DecodeError(str(error), INVALID_REQUEST) from None
    except msgspec.DecodeError as error:
        raise DecodeError(str(error)) from None
    except UnicodeDecodeError:
        raise DecodeError("JSON must be UTF-8") from None
    except RecursionError:
        raise DecodeError("JSON is nested too deeply") from None


def encode(message: object) -> bytes:
    """Write a message, or any other value, as one line without its newline."""
    try:
        try:
            line = _encode(message)
        except UnicodeEncodeError:
            line = _encode(_lenient.without_surrogates(message))
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as error:
        raise EncodeError(f"Cannot write this as JSON: {error!s:.300}") from None
    if len(line) > LARGE:
        keep_buffers()
    if _LF in line or _CR in line:
        # Only the white space of a pretty-printed `Raw` can be a bare line break.
        return line.translate(None, b"\r\n")
    return line


def split_batch(line: bytes) -> list[bytes]:
    """The messages in a JSON-RPC batch, which only revision 2025-03-26 allows."""
    if not (items := parse(line, list[Raw])):
        raise DecodeError("A batch cannot be empty", INVALID_REQUEST)
    return [bytes(item) for item in items]


_ID = rb'\s*"id"\s*:\s*(-?(?:0|[1-9]\d{0,30})|"[ !#-\[\]-~]*")\s*'
_OTHER = rb'\s*"(?:jsonrpc|method)"\s*:\s*"[^"\\]*"\s*'
_LEADING_ID = rb"\s*\{(?:%b,)*%b[,}]" % (_OTHER, _ID)
_TRAILING_ID = rb"[\]}]\s*,(?:%b,)*%b(?:,%b)*\}\s*$" % (_OTHER, _ID, _OTHER)


def unreadable(line: bytes, reason: str, code: int = PARSE_ERROR) -> DecodeError:
    """The error for a message that cannot be parsed, with its id if that can be made out."""
    head, tail = line[:1024], line[-256:]
    match = re.match(_LEADING_ID, head)
    # In a line that was cut short, the last id could be one inside the payload.
    if not match and line.count(b"{") == line.count(b"}"):
        match = re.search(_TRAILING_ID, tail)
    id = msgspec.json.decode(match[1]) if match else None
    kind = re.search(rb'"(?:method|params|(result|error))"\s*:', head)
    return DecodeError(reason, code, id, is_response=bool(kind and kind[1]))


def _decode_closely(line: bytes) -> _Envelope:
    try:
        line.decode()
        return parse(line, _Envelope)
    except UnicodeDecodeError as error:
        reason = f"The message is not UTF-8 (byte {error.start})"
        raise _addressed(line.decode(errors="replace").encode(), reason, PARSE_ERROR) from None
    except DecodeError as error:
        if error.code == PARSE_ERROR:
            raise unreadable(line, str(error)) from None
        is_batch = line.lstrip().startswith(b"[")
        raise _invalid(line, "batches are not allowed here" if is_batch else str(error)) from None


def _invalid(line: bytes, reason: str) -> DecodeError:
    return _addressed(line, f"Not a JSON-RPC message: {reason}", INVALID_REQUEST)


def _addressed(line: bytes, reason: str, code: int) -> DecodeError:
    try:
        loose = parse(line, _Loose)
    except DecodeError:
        return unreadable(line, reason, code)
    id = loose.id if type(loose.id) in (int, str) else None
    is_response = loose.method is None and bool(loose.result or loose.error)
    return DecodeError(reason, code, id, is_response)
