"""JSON Schema that a peer may have written: checked offline, and in bounded time."""

import re
from functools import cached_property
from typing import Any

lazy import jsonschema_rs

from .. import codec
from ..errors import EncodeError, brief
from ..types import JSONObject
from .schema_cost import Cost
from .schema_walk import REFERENCES, rewrite

_MAX_BACKTRACKING = 20_000
_PATTERN_MEMORY = 100 * 2**20
_ASCII_CLASS = re.compile(r"\\[wdb]", re.IGNORECASE)
_NULL = {"type": "null"}


class Schema:
    """Raises `ValueError` for a schema that is invalid, too large, or refers outside itself."""

    def __init__(self, schema: JSONObject, formats: bool | None = None) -> None:
        """Whether `formats` are asserted depends by default on the schema's draft."""
        self.schema, self._formats = schema, formats
        self._cost = Cost(schema)
        self._validator = self._compile(schema)

    def is_valid(self, value: Any) -> bool:
        """A value that would take too long to check is not valid."""
        try:
            return not self._cost.refusal(value) and bool(self._validator.is_valid(value))
        except ValueError:
            return False

    def problem(self, value: Any) -> str | None:
        """What is wrong with `value`, and where, or `None`."""
        if self.is_valid(value):
            return None
        if refusal := self._cost.refusal(value):
            return refusal
        try:
            self._explainer.validate(value)
        except ValueError as error:
            if (path := getattr(error, "instance_path", None)) is not None:
                where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
                return f"{_reason(error)} - at `${where:.200}`"
        return "it does not match the schema"

    @cached_property
    def _explainer(self) -> Any:
        return self._compile(rewrite(self.schema, _guarded))

    def _compile(self, schema: JSONObject) -> Any:
        options = jsonschema_rs.FancyRegexOptions(
            backtrack_limit=_MAX_BACKTRACKING,
            size_limit=_PATTERN_MEMORY // max(self._cost.patterns, 10),
        )
        try:
            return jsonschema_rs.validator_for(
                schema, offline=True, validate_formats=self._formats, pattern_options=options
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(f"The schema cannot be used: {_reason(error)}") from None


class PeerSchema(Schema):
    r"""One that its author enforces, perhaps with looser formats and a `\w` that takes "é"."""

    def __init__(self, schema: JSONObject) -> None:
        super().__init__(schema, formats=False)

    def is_valid(self, value: Any) -> bool:
        if super().is_valid(value):
            return True
        try:
            return not codec.encode(value).isascii() and self._loose.is_valid(value)
        except EncodeError, ValueError:
            return False

    @cached_property
    def _loose(self) -> Schema:
        return Schema(rewrite(self.schema, _without_ascii_pattern), formats=False)


def _without_ascii_pattern(schema: JSONObject) -> JSONObject:
    if isinstance(pattern := schema.get("pattern"), str) and _ASCII_CLASS.search(pattern):
        del schema["pattern"]
    return schema


def _reason(error: Exception) -> str:
    text = brief(str(getattr(error, "message", error)))
    if getattr(error, "schema_path", [])[-1:] == ["else"]:
        return text.replace("False schema does not allow", "No single alternative allows", 1)
    return text


def _guarded(schema: JSONObject) -> JSONObject:
    """The same schema, in a form where the search for a reason follows a single path.

    As written, that search takes exponential time: it collects every error of every alternative,
    and follows references anew each time. An `if` gets only the quick verdict.
    """
    copy, guards = {}, []
    for key, value in schema.items():
        if key == "anyOf" and isinstance(value, list) and len(value) == 2 and _NULL in value:
            guards.append({"if": _NULL, "else": value[value[0] == _NULL]})  # an optional value
        elif key in ("anyOf", "oneOf") and isinstance(value, list):
            guards.append({"if": {key: value}, "else": False})
        elif key in REFERENCES and isinstance(value, str):
            guards.append({"if": {key: value}, "else": {key: value}})
        else:
            copy[key] = value
    if guards and isinstance(others := copy.get("allOf", []), list):
        copy["allOf"] = others + guards
    return copy
