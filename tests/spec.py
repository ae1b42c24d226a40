"""The specification's own JSON Schemas, as the judge of what goes on the wire.

`MCP_SPEC_DIR` names a folder with `<revision>/schema.json`, such as `schema/` in a clone of the
specification. Without the files, whatever needs them skips the test that called it.
"""

import json
import os
from functools import cache
from pathlib import Path

import jsonschema_rs
import pytest

REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28")
MODERN = REVISIONS[-1]
_BESIDE_CHECKOUT = Path(__file__).resolve().parents[2] / "shared" / "mcp-spec"
_RESULTS = {
    "ping": "EmptyResult",
    "logging/setLevel": "EmptyResult",
    "resources/subscribe": "EmptyResult",
    "resources/unsubscribe": "EmptyResult",
}


def folder():
    path = Path(os.environ.get("MCP_SPEC_DIR") or _BESIDE_CHECKOUT)
    if not all((path / revision / "schema.json").is_file() for revision in REVISIONS):
        pytest.skip("needs the specification's schemas: set MCP_SPEC_DIR (see docs/codec.md)")
    return path


@cache
def schema(revision):
    return json.loads((folder() / revision / "schema.json").read_bytes())


def definitions(revision):
    return schema(revision)[_section(revision)]


@cache
def methods(revision):
    """The name of the definition for each method."""
    return {
        method: name
        for name, body in definitions(revision).items()
        if (method := body.get("properties", {}).get("method", {}).get("const"))
        and not name.startswith(("Client", "Server"))
    }


def result_of(revision, method):
    """The name of the definition for a method's complete result."""
    return _RESULTS.get(method) or methods(revision)[method].removesuffix("Request") + "Result"


def check(revision, name, value):
    """Assert that `value` is valid as the definition `name`."""
    error = next(_validator(revision, name).iter_errors(value), None)
    assert error is None, f"Not a {name} of {revision}: {error!s:.1000}\n{value!r:.2000}"


def check_message(revision, message, method=None):
    """Assert that one message, as plain JSON, is valid. A response needs its request's `method`.

    The schemas have no definition for custom methods or the tasks extension, so for those only
    the envelope is checked.
    """
    if "error" in message and message.get("id") is None:
        # JSON-RPC requires this answer to unreadable input, but older schemas have no form for it.
        message = {**message, "id": 0}
    check(revision, "JSONRPCMessage", message)
    method = message.get("method", method)
    if method not in methods(revision):
        known = any(method in methods(other) for other in REVISIONS)
        is_extension = revision == MODERN and str(method).startswith("tasks/")
        assert "error" in message or is_extension or not known, f"{revision} has no {method}"
    elif "method" in message:
        check(revision, methods(revision)[method], message)
    elif "result" in message:
        special = {"input_required": "InputRequiredResult", "task": "Result"}
        name = revision == MODERN and special.get(message["result"].get("resultType"))
        check(revision, name or result_of(revision, method), message["result"])


def check_traffic(revision, sent, received):
    """Assert that both directions are valid, as `trio_mcp.testing.Recorder` keeps them."""
    for messages, others in ((sent, received), (received, sent)):
        asked = {m["id"]: m["method"] for m in others if "method" in m and "id" in m}
        for message in messages:
            check_message(revision, message, asked.get(message.get("id")))


def _section(revision):
    return "$defs" if "$defs" in schema(revision) else "definitions"


@cache
def _validator(revision, name):
    rooted = {**schema(revision), "$ref": f"#/{_section(revision)}/{name}"}
    return jsonschema_rs.validator_for(rooted, offline=True, validate_formats=False)
