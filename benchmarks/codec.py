"""Bytes to a typed value and back, in this process. `mcp-types` does what its SDK does: it reads
the envelope and then validates the payload's model, and the reverse.
"""

import json
import time
from contextlib import contextmanager

from benchmarks.harness import MIB, OURS, Row, Target, expect, wire

RIVAL = "mcp-types"


def our_codec(type_name):
    from trio_mcp import codec, types

    payload_type = getattr(types, type_name)
    if type_name.endswith("Params"):
        return (
            lambda line: codec.parse(codec.decode(line).params, payload_type),
            lambda value: codec.encode(codec.Request(id=1, method="tools/call", params=value)),
        )
    return (
        lambda line: codec.parse(codec.decode(line).result, payload_type),
        lambda value: codec.encode(codec.Response(id=1, result=value)),
    )


def their_codec(type_name):
    import mcp_types as types

    model = getattr(types, type_name)
    if type_name.endswith("Params"):
        envelope, field, fixed = types.JSONRPCRequest, "params", {"method": "tools/call"}
    else:
        envelope, field, fixed = types.JSONRPCResponse, "result", {}

    def decode(line):
        message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
        return model.model_validate(getattr(message, field), by_name=False)

    def encode(value):
        payload = value.model_dump(by_alias=True, mode="json", exclude_unset=True)
        message = envelope(jsonrpc="2.0", id=1, **fixed, **{field: payload})
        return message.model_dump_json(by_alias=True, exclude_unset=True).encode()

    return decode, encode


def rate(function, argument, expected, seconds):
    done, batch, elapsed = 0, 1, 0
    while elapsed < seconds:
        start = time.perf_counter()
        for _ in range(batch):
            answer = function(argument)
        elapsed += time.perf_counter() - start
        expect(answer, expected)
        done += batch
        batch = int(done / elapsed * seconds / 10) + 1
    return done / elapsed


@contextmanager
def side(make_codec, type_name, line, direction):
    decode, encode = make_codec(type_name)
    value = decode(line)
    encoded = encode(value)
    expect(json.loads(encoded), json.loads(line))
    work = (decode, line, value) if direction == "decode" else (encode, value, encoded)
    yield lambda seconds: rate(*work, seconds)


def response(**result):
    message = {"jsonrpc": "2.0", "id": 1, "result": {"resultType": "complete", **result}}
    return json.dumps(message, separators=(",", ":")).encode()


def text_result(text, **more):
    return response(content=[{"type": "text", "text": text}], **more)


def tool(index):
    properties = {
        "query": {"type": "string", "description": "What to look for."},
        "limit": {"type": "integer", "minimum": 1, "default": 10},
        "tags": {"type": "array", "items": {"type": "string"}},
    }
    return {
        "name": f"search_{index}",
        "description": f"Search collection {index} and return the best matches.",
        "inputSchema": {"type": "object", "properties": properties, "required": ["query"]},
        "annotations": {"readOnlyHint": True},
    }


def rows():
    small = text_result("42", structuredContent={"result": 42})
    tools = response(tools=[tool(i) for i in range(100)], ttlMs=0, cacheScope="private")
    for name, type_name, line, targets in [
        ("a small request", "CallToolRequestParams", wire.add_template("modern") % (1, 1), (6, 8)),
        ("a small result", "CallToolResult", small, (6, 8)),
        ("a list of 100 tools", "ListToolsResult", tools, (5, 6)),
        ("1 MiB of text", "CallToolResult", text_result(wire.prose(MIB)), (2, 1.8)),
    ]:
        for direction, times in zip(("decode", "encode"), targets, strict=True):
            sides = {
                OURS: side(our_codec, type_name, line, direction),
                RIVAL: side(their_codec, type_name, line, direction),
            }
            yield Row(
                f"{direction} {name}", "messages/s", sides, [Target(times, RIVAL)], effort=0.3
            )
