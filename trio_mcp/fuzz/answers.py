"""The client's part when a server asks a question, played well and played badly."""

from typing import Any

from .case import dig

MANNERS = ("accept", "decline", "cancel", "empty", "junk", "omit", "tamper", "twice", "abandon")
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
    return {"action": "accept", "content": {name: _field(part) for name, part in fields.items()}}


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
