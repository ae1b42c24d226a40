"""A server's questions, asked in the terminal. A script can answer on stdin, a line a field."""

import os
import sys
from typing import Any

import trio

from .. import codec, types
from .arguments import problem_with, value_of
from .text import note, one_line


async def ask(params: types.ElicitRequestParams) -> types.JSONObject | bool | None:
    """`None` declines, as the end of the input does."""
    hint = " (Ctrl-D declines)" if os.isatty(0) else ""
    note(f"The server asks: {params.message}{hint}")
    schema = params.requested_schema or {}
    fields, required = schema.get("properties"), schema.get("required")
    try:
        if params.url is not None or not (fields and isinstance(fields, dict)):
            if params.url is not None:
                note(f"To go on, open this page yourself: {one_line(params.url)}")
            return bool(await _field("Continue", {"type": "boolean"}, is_required=True))
        answers = {}
        for name, field in fields.items():
            label = "" if list(fields) == ["value"] else name
            is_required = isinstance(required, list) and name in required
            answers[name] = await _field(
                label, field if isinstance(field, dict) else {}, is_required
            )
    except EOFError:
        note("\nDeclined.")
        return None
    return answers


async def _field(name: str, field: types.JSONObject, is_required: bool) -> Any:
    """`None` for a field that is left empty, which the client fills with its default."""
    choices, default = _choices(field), field.get("default")
    is_list = field.get("type") == "array"
    hints = [field.get("format")]
    if choices:
        options = ", ".join(k if k == title else f"{k} = {title}" for k, title in choices.items())
        hints.append(f"any of {options}; with commas" if is_list else f"one of {options}")
    elif field.get("type") != "string":
        hints.append("y/n" if field.get("type") == "boolean" else field.get("type"))
    if default is not None:
        hints.append(f"default {codec.encode(default).decode()}")
    elif not is_required:
        hints.append("optional")
    label = field.get("title") or name or "Answer"
    if description := field.get("description"):
        note(f"  # {one_line(description)}")
    about = "; ".join(str(hint) for hint in hints if hint)
    schema = {"type": "object", "properties": {"answer": field}}
    while True:
        line = await _read(one_line(f"{label} ({about})" if about else label))
        if not line and (default is not None or not is_required):
            return None
        texts = [part.strip() for part in line.split(",")] if is_list else [line]
        value = value_of(texts, "answer", schema)
        if not (problem := problem_with({"answer": value}, schema) if line else "It is required"):
            return value
        problem = "That is not among the choices" if choices and line else problem
        note(f"  {one_line(problem.partition(' - at `')[0])}.")
        if not os.isatty(0):  # The next line was meant for the next field.
            raise EOFError


def _choices(field: types.JSONObject) -> dict[str, str]:
    """Each value, with its title."""
    field = items if isinstance(items := field.get("items"), dict) else field
    options = field.get("oneOf") or field.get("anyOf") or field.get("enum")
    titled = [o if isinstance(o, dict) else {"const": o} for o in _as_list(options)]
    for option, title in zip(titled, _as_list(field.get("enumNames")), strict=False):
        option["title"] = title
    return {str(o["const"]): str(o.get("title", o["const"])) for o in titled if "const" in o}


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


async def _read(prompt: str) -> str:
    print(f"  {prompt}: ", end="", file=sys.stderr, flush=True)
    line = await trio.to_thread.run_sync(_read_line, abandon_on_cancel=True)
    if not line:
        raise EOFError
    if not os.isatty(0):
        note("")
    return line.decode("utf-8-sig", errors="replace").rstrip("\r\n")


def _read_line() -> bytes:
    # Unbuffered: a thread left waiting in `sys.stdin` would abort the interpreter at exit.
    with open(0, "rb", buffering=0, closefd=False) as stdin:
        return stdin.readline()
