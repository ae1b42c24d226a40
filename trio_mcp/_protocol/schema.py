"""JSON Schema that a peer may have written: checked offline, and in bounded time."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import Any

from ..types import JSONObject

MAX_DEPTH = 100
MAX_NODES = 200_000
# The validator's build time doubles with each of these that lies inside another.
_MAX_UNEVALUATED = 16
_MAX_BACKTRACKING = 20_000
_EXPLAINED_REFS = 200


class Schema:
    """Raises `ValueError` for a schema that is invalid, too large, or refers outside itself."""

    def __init__(self, schema: JSONObject) -> None:
        _check_size(schema)
        self.schema = schema
        self._validator = _compile(schema)

    def is_valid(self, value: Any) -> bool:
        try:
            return bool(self._validator.is_valid(value))
        except ValueError:
            return False

    def problem(self, value: Any) -> str | None:
        """What is wrong with `value`, and where, or `None`."""
        if self.is_valid(value):
            return None
        try:
            self._explainer.validate(value)
        except ValueError as error:
            path = getattr(error, "instance_path", ())
            where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
            return f"{_brief(error)} - at `${where:.200}`"
        return "it does not match the schema"

    @cached_property
    def _explainer(self) -> Any:
        # The verdict remembers what a reference gave, but the search for reasons does not and can
        # take exponential time. So it runs on a copy with only the first references, expanded.
        return _compile(_expand(self.schema, self.schema, count(), ()))


def resolve(root: JSONObject, ref: object) -> Any:
    """The subschema that a reference such as `#/$defs/a` points at, or `None`."""
    if not isinstance(ref, str) or not (ref == "#" or ref.startswith("#/")):
        return None
    node: Any = root
    for key in ref.split("/")[1:]:
        node = node.get(key.replace("~1", "/").replace("~0", "~")) if type(node) is dict else None
    return node


def _compile(schema: Any) -> Any:
    import jsonschema_rs

    patterns = jsonschema_rs.FancyRegexOptions(backtrack_limit=_MAX_BACKTRACKING)
    try:
        return jsonschema_rs.validator_for(schema, offline=True, pattern_options=patterns)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"The schema cannot be used: {_brief(error)}") from None


def _brief(error: Exception) -> str:
    text = str(getattr(error, "message", error))
    return text if len(text) <= 300 else f"{text[:100]} ... {text[-200:]}"


def _check_size(schema: JSONObject) -> None:
    level: list[tuple[Any, int]] = [(schema, 0)]
    nodes = 0
    for _ in range(MAX_DEPTH):
        below: list[tuple[Any, int]] = []
        for node, unevaluated in level:
            if isinstance(node, dict):
                unevaluated += "unevaluatedProperties" in node or "unevaluatedItems" in node
                node = node.values()
            if unevaluated > _MAX_UNEVALUATED:
                raise ValueError(f"The schema nests over {_MAX_UNEVALUATED} `unevaluated` keywords")
            below += [(child, unevaluated) for child in node if isinstance(child, dict | list)]
            if (nodes := nodes + len(node)) > MAX_NODES:
                raise ValueError(f"The schema has more than {MAX_NODES} parts")
        if not (level := below):
            return
    raise ValueError(f"The schema is nested more than {MAX_DEPTH} levels deep")


def _expand(node: Any, root: JSONObject, used: Iterator[int], inside: tuple[str, ...]) -> Any:
    if isinstance(node, list):
        return [_expand(item, root, used, inside) for item in node]
    if not isinstance(node, dict):
        return node
    references = ("$ref", "$dynamicRef", "$recursiveRef")
    copy = {
        key: _expand(value, root, used, inside)
        for key, value in node.items()
        if not (key in references and isinstance(value, str))
        and not (node is root and key in ("$defs", "definitions"))
    }
    target = resolve(root, ref := node.get("$ref", ""))
    if target is None or ref in inside or len(inside) > 8 or next(used) > _EXPLAINED_REFS:
        return copy
    return {**copy, "allOf": [_expand(target, root, used, (*inside, ref)), *copy.get("allOf", ())]}
