"""Hypothesis strategies for the instances of the protocol's schemas.

Objects get only the fields that their schema names, so that any loss in a round trip is a fault.
Where the schema leaves a value free it gets any JSON, and `JSONValue` is cut at two levels.
"""

import json

from hypothesis import settings
from hypothesis import strategies as st

from trio_mcp import codec

SCALARS = {
    "null": st.none(),
    "boolean": st.booleans(),
    "integer": st.integers(-(2**70), 2**70),
    "number": st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    "string": st.text(max_size=6),
}
KEYS = st.text(max_size=3)


def nested(leaves):
    for _ in range(2):
        leaves |= st.lists(leaves, max_size=2) | st.dictionaries(KEYS, leaves, max_size=2)
    return leaves


ANY_JSON = nested(st.one_of(*SCALARS.values()))
_JSON_VALUE = nested(SCALARS["string"] | SCALARS["integer"] | SCALARS["boolean"])
# There are hundreds of definitions, and the small ones recur inside the large.
per_definition = settings(max_examples=settings().max_examples // 6)


class Instances:
    """`full` fills every optional field and list, which chance alone would seldom do."""

    def __init__(self, definitions, full):
        self._definitions, self._full = definitions, full
        self._named = {"JSONValue": _JSON_VALUE}

    def named(self, name):
        if name not in self._named:
            self._named[name] = st.deferred(lambda: self.of(self._definitions[name]))
        return self._named[name]

    def of(self, schema):
        if schema is True:
            return ANY_JSON
        if "$ref" in schema:
            return self.named(schema["$ref"].rpartition("/")[2])
        if "const" in schema or "enum" in schema:
            return st.sampled_from(schema.get("enum") or [schema["const"]])
        if "allOf" in schema:
            parts = st.tuples(*map(self.of, schema["allOf"]))
            return parts.map(lambda objects: {k: v for each in objects for k, v in each.items()})
        if "anyOf" in schema:
            return st.one_of(*map(self.of, schema["anyOf"]))
        kind = schema.get("type")
        if isinstance(kind, list):
            return st.one_of(*(self.of({**schema, "type": one}) for one in kind))
        if kind == "object":
            return self._object(schema)
        if kind == "array":
            return st.lists(self.of(schema["items"]), min_size=int(self._full), max_size=2)
        if "minimum" in schema:
            numbers = st.integers if kind == "integer" else st.floats
            return numbers(schema["minimum"], schema.get("maximum"))
        return SCALARS.get(kind, ANY_JSON)

    def _object(self, schema):
        if "properties" not in schema:
            values = self.of(schema.get("additionalProperties", True))
            return st.dictionaries(KEYS, values, min_size=int(self._full), max_size=2)
        optional = {name: self.of(field) for name, field in schema["properties"].items()}
        names = list(optional) if self._full else schema.get("required", ())
        required = {name: optional.pop(name, ANY_JSON) for name in names}
        return st.fixed_dictionaries(required, optional=optional)


def through(value, kind):
    """`value` after we have read it as `kind` and written it again."""
    return json.loads(codec.encode(codec.parse(json.dumps(value).encode(), kind)))


def same(one, other):
    """Equality that tells `true` from 1 and 1 from 1.0."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
