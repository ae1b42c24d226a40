"""Tool definitions in the shapes that model APIs take."""

import re
from zlib import crc32

from .. import types
from .._protocol.schema_walk import resolve

_MAX_NAME = 64
_ALTERNATIVES = ("anyOf", "oneOf", "allOf")


def api_name(name: str) -> str:
    """A name that both APIs accept. One that had to change gets a suffix, so that none collide."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if safe == name and 0 < len(name) <= _MAX_NAME:
        return name
    suffix = f"_{crc32(name.encode(errors='replace')):08x}"
    return safe[: _MAX_NAME - len(suffix)] + suffix


def describe(tool: types.Tool, schema_key: str) -> types.JSONObject:
    return {
        "name": api_name(tool.name),
        "description": tool.description or tool.title or "",
        schema_key: _plain_root(tool.input_schema),
    }


def _plain_root(schema: types.JSONObject) -> types.JSONObject:
    """Both APIs refuse alternatives at the root. A call is still checked by the whole schema."""
    forms: dict[str, dict[str, object]] = {}
    for keyword in _ALTERNATIVES:
        for branch in branches if isinstance(branches := schema.get(keyword), list) else ():
            target = resolve(schema, branch.get("$ref")) if isinstance(branch, dict) else None
            inherited = _properties(target)
            for name, form in (inherited | _properties(branch)).items():
                if isinstance(base := inherited.get(name), dict) and isinstance(form, dict):
                    form = base | form
                forms.setdefault(name, {})[repr(form)] = form
    distinct = {name: list(each.values()) for name, each in forms.items()}
    properties = {name: {"anyOf": each} if each[1:] else each[0] for name, each in distinct.items()}
    rest = {key: value for key, value in schema.items() if key not in (*_ALTERNATIVES, "not")}
    return {**rest, "type": "object", "properties": properties | _properties(schema)}


def _properties(schema: object) -> types.JSONObject:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else {}
