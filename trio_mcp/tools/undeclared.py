"""Fields that a class does not declare, which msgspec lets pass in silence.

In arguments such a field is a slip that would change the call. In a result it may be a secret.
"""

from collections.abc import Iterator
from typing import Any

from .._protocol.schema_walk import resolve
from ..types import JSONObject


def has_classes(schema: Any) -> bool:
    """Whether any part of a schema from `schema_for` has a fixed set of fields."""
    if isinstance(schema, list):
        return any(map(has_classes, schema))
    if not isinstance(schema, dict):
        return False
    inner = [schema.get(key) for key in ("items", "prefixItems", "additionalProperties", "anyOf")]
    return "properties" in schema or "$ref" in schema or has_classes(inner)


def find_undeclared(value: Any, root: JSONObject) -> Iterator[tuple[JSONObject, str, JSONObject]]:
    """Each such field in plain JSON: its object, its name, and the schema of that object."""
    # All the values that meet one subschema go together, so that a long list costs little.
    stack: list[tuple[list[Any], Any]] = [([value], root)]
    while stack:
        values, schema = stack.pop()
        if not values or not has_classes(schema):
            continue
        schema = resolve(root, schema.get("$ref")) or schema
        for option in schema.get("anyOf", ()):
            stack.append((_tagged_as(resolve(root, option.get("$ref")) or option, values), option))
        if has_classes(items := schema.get("items")):
            stack.append(([*v for v in values if type(v) is list], items))
        for n, item in enumerate(schema.get("prefixItems", ())):
            stack.append(([v[n] for v in values if type(v) is list and n < len(v)], item))
        objects = [v for v in values if type(v) is dict]
        if others := schema.get("additionalProperties"):
            stack.append(([*o.values() for o in objects], others))
        elif (fields := schema.get("properties")) is not None:
            if names := set().union(*objects) - fields.keys():
                yield from ((o, key, schema) for o in objects for key in list(o) if key in names)
            for name, field in fields.items():
                if has_classes(field):
                    stack.append(([o[name] for o in objects if name in o], field))


def drop_undeclared(value: Any, schema: JSONObject) -> bool:
    """Say whether there were any."""
    found = list(find_undeclared(value, schema))
    for parent, name, _ in found:
        del parent[name]
    return bool(found)


def _tagged_as(option: JSONObject, values: list[Any]) -> list[Any]:
    """A union holds several classes only if each has a tag, which is a field of one value."""
    for name, field in option.get("properties", {}).items():
        if len(tag := field.get("enum", ())) == 1:
            values = [v for v in values if type(v) is dict and v.get(name, tag[0]) == tag[0]]
    return values
