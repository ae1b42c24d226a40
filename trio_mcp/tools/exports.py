"""Tool definitions in the shapes that model APIs take."""

import re
from zlib import crc32

from .. import types

_MAX_NAME = 64


def api_name(name: str) -> str:
    """A name that both APIs accept. One that had to change gets a suffix, so that none collide."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if safe == name and 0 < len(name) <= _MAX_NAME:
        return name
    suffix = f"_{crc32(name.encode(errors='replace')):08x}"
    return safe[: _MAX_NAME - len(suffix)] + suffix


def for_openai(tool: types.Tool) -> types.JSONObject:
    return {"type": "function", "function": _described(tool, "parameters")}


def for_anthropic(tool: types.Tool) -> types.JSONObject:
    return _described(tool, "input_schema")


def _described(tool: types.Tool, schema_key: str) -> types.JSONObject:
    return {
        "name": api_name(tool.name),
        "description": tool.description or tool.title or "",
        schema_key: {"type": "object", "properties": {}, **tool.input_schema},
    }
