"""A call's arguments, from the words of a command line."""

import json
import math
import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import typer
from msgspec import Raw

from .. import codec, types
from .._protocol.schema import PeerSchema
from ..tools.repair import repair

_SAMPLES: list[Any] = ["", 0, [], {}]
_TRUTHS = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}


@dataclass
class Given:
    #: Values that were written as JSON, and are sent as they are.
    exact: types.JSONObject = field(default_factory=dict)
    #: Values whose type is for the schema to say. A name may be given several times.
    texts: dict[str, list[str]] = field(default_factory=dict)


def parse(words: list[str]) -> Given:
    if len(words) == 1 and (words[0] == "-" or words[0].lstrip().startswith(("{", "@"))):
        return Given(_whole(words[0]))
    given = Given()
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals) or name.startswith("{"):
            raise typer.BadParameter(f"{word!r} is not NAME=VALUE. JSON goes in single quotes.")
        if name.removesuffix(":") in given.exact or (name[-1] == ":" and name[:-1] in given.texts):
            raise typer.BadParameter(f"{name.removesuffix(':')} is given twice.")
        if name.endswith(":"):
            given.exact[name[:-1]] = _json(value, f"the value of {name[:-1]}", exact=True)
        else:
            given.texts.setdefault(name, []).append(value)
    return given


def typed(given: Given, tool: types.Tool) -> types.JSONObject:
    root = tool.input_schema
    properties = known if isinstance(known := root.get("properties"), dict) else {}
    is_open = root.get("additionalProperties") not in (None, False) or "patternProperties" in root
    values = dict(given.exact)
    for name, texts in given.texts.items():
        if properties and not is_open:
            choose(name, properties, f"{tool.name} has no argument")
        values[name] = value_of(texts, name, root)
    if problem := problem_with(codec.parse(codec.encode(values)), root):
        names = ", ".join(properties) or "none"
        raise typer.BadParameter(f"{problem}. The arguments of {tool.name} are: {names}.")
    return values


def value_of(texts: list[str], name: str, root: types.JSONObject) -> Any:
    """The first reading of the text that the property's schema accepts. Text comes first."""
    properties = root.get("properties")
    schema = properties.get(name) if isinstance(properties, dict) else None
    alone = {key: root[key] for key in root.keys() & {"$defs", "definitions", "$schema"}}
    alone |= {"type": "object", "properties": {name: schema or {}}}
    readings: list[Any] = [texts, [_loosely(text) for text in texts]]
    if len(texts) == 1:
        text, loose = texts[0], _loosely(texts[0])
        # Where the schema would take anything, 5 is meant as a number.
        is_untyped = not any(problem_with({name: sample}, alone) for sample in _SAMPLES)
        truth = _TRUTHS.get(text.lower(), text)
        readings = [loose] if is_untyped else [text, loose, truth, *readings]
    for reading in readings:
        if not problem_with({name: reading}, alone):
            return repair({name: reading}, alone).get(name)
    return _loosely(texts[0]) if len(texts) == 1 else texts


def choose(name: str, known: Collection[str], lead: str) -> None:
    """Refuse a name that is not known, and say which was probably meant."""
    if name not in known:
        close = get_close_matches(name, known, 1)
        hint = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(known) or 'none'}"
        raise typer.BadParameter(f"{lead} {name!r}. {hint:.500}")


def problem_with(values: types.JSONObject, schema: types.JSONObject) -> str | None:
    try:
        return PeerSchema(schema).problem(values)
    except ValueError:  # We cannot check by this schema, but the server can.
        return None


def _loosely(text: str) -> Any:
    try:
        return _json(text, "")
    except typer.BadParameter:
        return text


def _whole(word: str) -> types.JSONObject:
    try:
        text = word if word.lstrip()[0] == "{" else None
        data = text or (sys.stdin.buffer.read() if word == "-" else Path(word[1:]).read_bytes())
    except OSError as error:
        raise typer.BadParameter(f"cannot read {word[1:]}: {error.strerror}.") from None
    if not isinstance(values := _json(data, "the arguments", exact=True), dict):
        raise typer.BadParameter("the arguments must be a JSON object.")
    return values


def _json(data: str | bytes, what: str, exact: bool = False) -> Any:
    def finite(text: str) -> float | Raw:
        if not math.isfinite(number := float(text)):
            raise ValueError(f"{text} is not a finite number")
        return Raw(text) if exact else number

    try:
        return json.loads(data, parse_constant=finite, parse_float=finite)
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"cannot read {what} as JSON: {error}.") from None
