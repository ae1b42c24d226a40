"""Finding one's way in a JSON Schema, which need not be a valid one."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from ..types import JSONObject

REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
# Keywords that hold data, and those beside `properties` that hold schemas under chosen names.
_DATA = {"const", "default", "enum", "examples"}
_BY_NAME = {"$defs", "definitions", "patternProperties", "dependentSchemas", "dependencies"}


def members(node: Any) -> list[Any]:
    if isinstance(node, dict):
        return list(node.values())
    return node if isinstance(node, list) else []


def levels_of(value: Any) -> Iterator[list[Any]]:
    """The objects and arrays at each depth."""
    level = [value]
    while level:
        yield level
        level = [item for node in level for item in members(node) if isinstance(item, dict | list)]


def is_deeper(value: Any, levels: int) -> bool:
    return any(islice(levels_of(value), levels, levels + 1))


def subschemas(root: JSONObject) -> Iterator[tuple[JSONObject, tuple[str, ...], bool]]:
    """Each schema, the properties that it lies under, and whether nothing else leads to it."""
    stack: list[tuple[Any, tuple[str, ...], bool]] = [(root, (), True)]
    while stack:
        node, path, is_direct = stack.pop()
        if isinstance(node, list):
            stack += [(item, path, False) for item in node]
        elif isinstance(node, dict):
            yield node, path, is_direct
            for keyword, value in node.items():
                if keyword == "properties" and isinstance(value, dict):
                    stack += [(item, (*path, name), is_direct) for name, item in value.items()]
                elif keyword not in _DATA:
                    stack.append((members(value) if keyword in _BY_NAME else value, path, False))


def rewrite(node: Any, change: Callable[[JSONObject], JSONObject]) -> Any:
    """A copy in which each object has been through `change`, the inner ones first."""
    if isinstance(node, dict):
        return change({key: rewrite(value, change) for key, value in node.items()})
    return [rewrite(item, change) for item in node] if isinstance(node, list) else node


def resolve(root: JSONObject, ref: object) -> Any:
    """The subschema that a reference such as `#/$defs/a` points at, or `None`."""
    if not isinstance(ref, str) or not (ref == "#" or ref.startswith("#/")):
        return None
    node: Any = root
    for key in ref.split("/")[1:]:
        if isinstance(node, list) and re.fullmatch("[0-9]{1,9}", key) and int(key) < len(node):
            node = node[int(key)]
        elif isinstance(node, dict):
            node = node.get(key.replace("~1", "/").replace("~0", "~"))
        else:
            return None
    return node
