"""The client's part when a server asks a question, played well and played badly."""

import json
from functools import lru_cache
from random import Random
from typing import Any

import jsonschema_rs

from .case import ABSENT, dig
from .generate import DURATION, MALFORMED, Compiler, UnusableSchema
from .values import magnitude

MANNERS = ("accept", "decline", "cancel", "empty", "junk", "omit", "tamper", "twice", "abandon")
# With a number after it, the manner that accepts with values which that number picks.
VARY = "vary "
# Nothing learns which answers are expensive, so they stay small unless the form sets a bound.
_MODEST = 1000
NEEDS = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}


def _field(schema: Any) -> Any:
    options = dig(schema, "enum") or dig(schema, "oneOf")
    if isinstance(options, list):
        return dig(options[0], "const") or options[0]
    number = dig(schema, "minimum") or 1
    plain: dict[str, Any] = {"boolean": True, "integer": number, "number": number, "array": []}
    return plain.get(str(dig(schema, "type")), "a")


@lru_cache(256)
def _edges(field: str) -> list[Any]:
    """The edge values that a form's field allows, smallest first."""
    try:
        schema = json.loads(field)
        validator = jsonschema_rs.validator_for(schema, offline=True, validate_formats=True)
        # Forms have no patterns, and solving one here would hold up the connection.
        node = Compiler({}, 0).node({k: v for k, v in schema.items() if k != "pattern"})
        values = [value for path, value in node.variations() if not path]
        limit = max(_MODEST, min(schema.get("maximum", 0), 100 * _MODEST))
        modest = [v for v in values if magnitude(v) <= limit and "\\ud" not in ascii(v)]
        return sorted(filter(validator.is_valid, modest), key=magnitude)
    except (UnusableSchema, RecursionError, jsonschema_rs.ReferencingError, *MALFORMED):
        return []


def _varied(name: str, schema: Any, required: Any, dice: Random) -> Any:
    if DURATION.search(name) or not (edges := _edges(json.dumps(schema))):
        return _field(schema)
    optional = isinstance(required, list) and name not in required
    return dice.choice([edges[0], edges[-1], *dice.choices(edges, k=3), *[ABSENT] * optional])


def answer(question: Any, manner: str) -> Any:
    """The result for one of the server's requests."""
    method = dig(question, "method")
    if method == "ping":
        return {}
    if manner == "junk":
        return {"action": "accept", "content": 7, "roots": [7], "role": None}
    if method == "roots/list":
        # No roots: a server that got some might put them in place of its own folders.
        return {"roots": []}
    if method == "sampling/createMessage":
        text = "" if manner == "empty" else "a"
        return {"role": "assistant", "model": "fuzz", "content": {"type": "text", "text": text}}
    if manner in ("decline", "cancel"):
        return {"action": manner}
    fields = dig(question, "params", "requestedSchema", "properties")
    if manner == "empty" or not isinstance(fields, dict):
        return {"action": "accept"}
    content = {name: _field(part) for name, part in fields.items()}
    if manner.startswith(VARY):
        dice, required = Random(manner), dig(question, "params", "requestedSchema", "required")
        drawn = {name: _varied(name, part, required or [], dice) for name, part in fields.items()}
        content = {name: value for name, value in drawn.items() if value is not ABSENT}
    return {"action": "accept", "content": content}


def retry(params: dict[str, Any], result: dict[str, Any], manner: str, salt: int) -> dict[str, Any]:
    """The params of the request that follows an `input_required` result."""
    params = {k: v for k, v in params.items() if k not in ("inputResponses", "requestState")}
    if manner != "omit" and isinstance(questions := result.get("inputRequests"), dict):
        params["inputResponses"] = {key: answer(asked, manner) for key, asked in questions.items()}
    if isinstance(state := result.get("requestState"), str):
        params["requestState"] = _alter(state, salt) if manner == "tamper" else state
    return params


def _alter(state: str, salt: int) -> str:
    # The last characters of Base64 have spare bits, so a change there may change nothing.
    at = salt // 7 % max(1, len(state) - 4)
    flipped = state[:at] + ("B" if state[at : at + 1] == "A" else "A") + state[at + 1 :]
    return (flipped, flipped, flipped, state[: len(state) // 2], "e30", "\xe9", "[]")[salt % 7]
