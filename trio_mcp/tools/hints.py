"""Type hints as JSON Schema that hosts accept: a plain root, and references only for recursion."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import PurePath
from types import GenericAlias, get_original_bases
from typing import (
    Any,
    NewType,
    NoExtraItems,
    TypeAliasType,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

import msgspec

from .._protocol.schema_walk import rewrite, subschemas
from ..types import JSONObject

_DEFS = "#/$defs/"


def schema_for(hint: Any, *, closed: bool = False) -> JSONObject:
    """Raises `TypeError` for a type that has no JSON form. `closed` classes take no other field."""
    try:
        (root,), components = msgspec.json.schema_components([hint], schema_hook=_schema_of_other)
    except RecursionError:
        raise TypeError("a `type` alias cannot refer to itself: use a class, or Any") from None
    except TypeError as error:
        advice = ". To tell classes apart, use msgspec structs with `tag=True`"
        raise TypeError(f"{error}{advice if 'union' in str(error) else ''}") from None
    refuse_pydantic(hint)
    for part in filter(is_typeddict, _parts(hint)):
        if part.__extra_items__ is not NoExtraItems:  # msgspec would drop them.
            raise TypeError(f"{part.__name__} has `extra_items`: use a dict")
    for component in components.values():
        if closed and "properties" in component:
            component.setdefault("additionalProperties", False)
    uses = {name: _targets_in(schema) for name, schema in components.items()}
    recursive = {name for name in uses if _reaches_itself(name, uses)}

    def inline(node: JSONObject) -> JSONObject:
        if (name := _target(node)) and name not in recursive:
            del node["$ref"]
            return {**rewrite(components[name], inline), **node}
        if isinstance(node.get("anyOf"), list):
            # That keyword is OpenAPI's, and points into the definitions that we drop.
            node.pop("discriminator", None)
        return node

    if name := _target(root):
        root = components[name] | {key: value for key, value in root.items() if key != "$ref"}
    schema: JSONObject = rewrite(root, inline)
    if recursive:
        schema["$defs"] = {name: rewrite(components[name], inline) for name in sorted(recursive)}
    return schema


def decoder_for(hint: Any) -> Any:
    return msgspec.json.Decoder(hint, dec_hook=_decode_other).decode


def refuse_pydantic(hint: Any) -> None:
    """msgspec would ignore Pydantic's constraints, and let in what they are meant to keep out."""
    for kind in map(type, _parts(hint)):
        if kind.__module__.partition(".")[0] in ("pydantic", "annotated_types"):
            raise TypeError(f"{kind.__name__} has no effect: use Annotated[T, msgspec.Meta()]")


def refuse_hidden_fields(hint: Any) -> None:
    """msgspec would let the caller set a field that the class keeps out of its constructor."""
    for part in _parts(hint):
        if is_dataclass(part) and (hidden := [f.name for f in fields(part) if not f.init]):
            raise TypeError(f"a caller could set `{hidden[0]}`, although it has `init=False`")


def unaliased(hint: Any) -> Any:
    """What a `type` alias or a `NewType` stands for."""
    alias = get_origin(hint) or hint
    for parameter in getattr(alias, "__type_params__", ())[len(get_args(hint)) :]:
        if parameter.has_default():  # msgspec would take it for `Any`, and check nothing.
            raise TypeError(f"{alias.__name__} needs its type arguments, defaults too")
    if isinstance(alias, TypeAliasType):
        if not all(isinstance(parameter, TypeVar) for parameter in alias.__type_params__):
            raise TypeError(f"{alias.__name__} takes any number of types: write its value instead")
        given = dict(zip(alias.__type_params__, get_args(hint), strict=False))
        # Inside another hint, a value that is only a parameter can be filled in too.
        outer: Any = GenericAlias(list, alias.__value__)
        if outer.__parameters__ and given:
            outer = outer[*(given.get(name, Any) for name in outer.__parameters__)]
        return unaliased(get_args(outer)[0])
    return unaliased(hint.__supertype__) if isinstance(hint, NewType) else hint


def holds(hint: Any, *kinds: type, in_fields: bool = True) -> bool:
    """Whether a value of `hint` can have one of `kinds` in it."""
    parts = _parts(hint, in_fields)
    return any(isinstance(part, type) and issubclass(part, kinds) for part in parts)


def holds_fields(hint: Any) -> bool:
    return any(map(_has_fields, _parts(hint)))


def _has_fields(part: Any) -> bool:
    return isinstance(part, type) and (
        issubclass(part, msgspec.Struct) or is_dataclass(part) or is_typeddict(part)
    )


def _parts(hint: Any, in_fields: bool = True) -> Iterator[Any]:
    """The hint, the hints and annotations inside it, and those of its classes' fields."""
    parts, seen = [hint], set()
    while parts:
        parts += get_args(whole := parts.pop())
        value = unaliased(whole)
        yield (part := get_origin(whole) or whole)
        if isinstance(part, TypeVar):
            parts += [part.__bound__, *part.__constraints__]
        elif isinstance(part, TypeAliasType | NewType) and part not in seen:
            seen.add(part)
            parts.append(value)
        elif in_fields and _has_fields(part) and part not in seen:
            seen.add(part)
            parts += [*get_args(base) for kind in part.__mro__ for base in get_original_bases(kind)]
            parts += get_type_hints(part, include_extras=True).values()


def _schema_of_other(kind: type) -> JSONObject:
    if issubclass(kind, PurePath):
        return {"type": "string"}
    if kind is object:
        return {"description": "Any value"}  # msgspec takes an empty schema for a refusal.
    raise TypeError(
        f"{kind.__name__} has no JSON form: use a msgspec struct, a dataclass or a TypedDict"
    )


def _decode_other(kind: type, value: Any) -> Any:
    if kind is object:
        return value
    if not isinstance(value, str):
        raise TypeError("Expected `str`")
    return kind(value)


def _target(node: JSONObject) -> str | None:
    ref = node.get("$ref")
    return ref.removeprefix(_DEFS) if isinstance(ref, str) and ref.startswith(_DEFS) else None


def _targets_in(schema: JSONObject) -> set[str]:
    return {name for node, _, _ in subschemas(schema) if (name := _target(node))}


def _reaches_itself(name: str, uses: dict[str, set[str]]) -> bool:
    seen: set[str] = set()
    frontier = uses[name]
    while frontier:
        seen |= frontier
        frontier = {*uses[other] for other in frontier} - seen
    return name in seen
