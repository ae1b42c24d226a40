"""The `Mcp-*` HTTP headers, which repeat parts of a request for proxies to route on.

The client writes them with `mirror`, and the server holds them against the body with `check`.
Header names are in lower case throughout.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

from ..errors import HEADER_MISMATCH, RPCError
from ..types import JSONObject
from .schema_walk import subschemas

VERSION = "mcp-protocol-version"
SESSION = "mcp-session-id"
METHOD = "mcp-method"
NAME = "mcp-name"

# For each method that has an `Mcp-Name`, the parameter that it repeats.
NAME_SOURCE = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}

Value = str | int | float
# Header name -> the path to its value in a tool's arguments.
Bindings = Mapping[str, tuple[str, ...]]

_KEYWORD = "x-mcp-header"
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")
_WHOLE_NUMBER = re.compile(r"(-?)0*([0-9]{1,30})(?:\.0{1,30})?")


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """A user's headers, with names in lower case. No error shows a value: it may be a secret."""
    for name, value in headers.items():
        if not _TOKEN.fullmatch(name):
            raise ValueError("A header's name can hold only letters, digits and marks such as -")
        if name.lower() in ("content-length", "transfer-encoding"):
            raise ValueError(f"The header {name} cannot be set")
        if not (isinstance(value, str) and value.isascii() and value.strip().isprintable()):
            raise ValueError(f"The header {name} must be a string of printable ASCII")
    return {name.lower(): value.strip() for name, value in headers.items()}


def encode_value(value: Value) -> str:
    """The header form of a value: as it is when that is safe, else wrapped Base64."""
    text = _text(value)
    if text.isascii() and text.isprintable() and text == text.strip() and not _WRAPPED.match(text):
        return text
    return f"=?base64?{b64encode(text.encode(errors='replace')).decode()}?="


def decode_value(header: str) -> str:
    """The text that a header value stands for. Raises `ValueError` if it is malformed."""
    if not (header.isascii() and header.replace("\t", " ").isprintable()):
        raise ValueError("it has characters that need the Base64 form")
    if wrapped := _WRAPPED.fullmatch(header):
        return b64decode(wrapped[1], validate=True).decode()
    return header


def find_bindings(input_schema: JSONObject) -> Bindings:
    """Read a tool's `x-mcp-header` annotations. Raises `ValueError` for one that breaks a rule."""
    found: dict[str, tuple[str, ...]] = {}
    for schema, path, is_direct in subschemas(input_schema):
        if _KEYWORD not in schema:
            continue
        token = schema[_KEYWORD]
        if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
            raise ValueError(f"{_KEYWORD} {token!r} is not a valid header name")
        if not (path and is_direct):
            raise ValueError(f"{_KEYWORD} {token!r} is not reached through `properties` alone")
        if not _is_primitive(schema):
            raise ValueError(f"{_KEYWORD} {token!r} is not on a string, integer or boolean")
        name = f"mcp-param-{token.lower()}"
        if name in found:
            raise ValueError(f"{_KEYWORD} {token!r} is used twice")
        found[name] = path
    return found


def mirror(method: str, params: Mapping[str, Any], bindings: Bindings) -> dict[str, str]:
    """The headers for a request, all but the version. `bindings` are those of the called tool."""
    headers = {METHOD: method}
    for name, value in _sources(method, params, bindings).items():
        if value is not None:
            headers[name] = encode_value(value)
    return headers


def check(
    headers: Mapping[str, str], method: str, params: Mapping[str, Any], bindings: Bindings
) -> None:
    """Raise the header mismatch error unless `headers` say what `mirror` would."""
    if headers.get(METHOD) != method:
        raise mismatch(METHOD, headers.get(METHOD), method)
    for name, value in _sources(method, params, bindings).items():
        header = headers.get(name)
        if header is None and value is None:
            continue
        if header is None or value is None or not _agree(header, value):
            raise mismatch(name, header, value)


def mismatch(name: str, header: str | None, value: object) -> RPCError:
    """The error for a header that is missing, malformed or at odds with the body."""
    sent = "is missing" if header is None else f"is {header!r:.200}"
    body = "has no such value" if value is None else f"has {value!r:.200}"
    return RPCError(HEADER_MISMATCH, f"The {name.title()} header {sent}, but the body {body}.")


def _text(value: Value) -> str:
    if isinstance(value, str):
        return str.__str__(value)  # an enum member's own `str` is its name
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value if value % 1 else int(value))


def _agree(header: str, value: Value) -> bool:
    if header == value and header.isascii() and header.isprintable() and "=?" not in header:
        return True
    try:
        text = decode_value(header)
    except ValueError:
        return False
    if not isinstance(value, str) and (number := _WHOLE_NUMBER.fullmatch(text)):
        text = str(int(number[1] + number[2]))
    return text == _text(value)


def _sources(method: str, params: Mapping[str, Any], bindings: Bindings) -> dict[str, Value | None]:
    """Each header that the request may have, and its value in the body if it has one."""
    found: dict[str, Value | None] = {}
    if source := NAME_SOURCE.get(method):
        value = params.get(source)
        found[NAME] = value if isinstance(value, str) else None
    for name, path in bindings.items():
        value = params.get("arguments")
        for key in path:
            value = value.get(key) if isinstance(value, Mapping) else None
        found[name] = value if isinstance(value, Value) else None
    return found


def _is_primitive(schema: Mapping[str, Any]) -> bool:
    """Null is allowed beside the type, since it only means that the header is left out."""
    declared, options = schema.get("type"), schema.get("anyOf")
    if declared is None and isinstance(options, list):
        declared = [option.get("type") if isinstance(option, Mapping) else "" for option in options]
    kinds = [k for k in (declared if isinstance(declared, list) else [declared]) if k != "null"]
    return bool(kinds) and all(kind in ("string", "integer", "boolean") for kind in kinds)
