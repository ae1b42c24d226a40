"""Making subjects of what a catalog lists.

A tool brings its own schema. Prompts, templates and completions get one of text arguments, so that
all are searched alike, and each gets a function that turns its arguments into params.
"""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from .case import dig, walk
from .catalog import Catalog
from .subjects import COMPLETE, Subject
from .vocabulary import Vocabulary

_EXPRESSION = re.compile(r"\{([+#./;?&]?)([^{}]*)\}")


def find_subjects(catalog: Catalog, known: list[Subject]) -> list[Subject]:
    """Those that are `known` from the other era are used again, with all that they have learnt."""
    found: list[Subject] = []
    same = {(subject.method, subject.name): subject for subject in known}

    def add(method: str, name: str, schema: Any, params: Callable[[Any], Any]) -> Subject:
        subject = same.get((method, name))
        if subject is None or subject.schema != schema:
            subject = Subject(method, name, schema, params)
        found.append(subject)
        return subject

    def named(name: str) -> Callable[[Any], Any]:
        return lambda arguments: {"name": name, "arguments": arguments}

    def completing(user: Subject, reference: dict[str, str], names: list[Any]) -> None:
        if catalog.capabilities.get("completions") is not None and names:
            schema = _strings(["value"], ["value", "name"])
            schema["properties"]["name"] = {"enum": [*names, "unknown", "constructor"]}
            source = add(COMPLETE, user.name, schema, lambda a: {"ref": reference, "argument": a})
            source.offered = user.offered = user.offered or {str(name): [] for name in names}

    def reading(template: str) -> Callable[[Any], Any]:
        return lambda values: {"uri": _expand(template, values)}

    for name, tool in catalog.tools.items():
        if name not in catalog.skipped:
            schema = tool.get("inputSchema")
            schema = {"type": "object"} | (schema if isinstance(schema, dict) else {})
            subject = add("tools/call", name, schema, named(name))
            subject.validator = catalog.inputs.get(name)
            subject.read_only = catalog.is_read_only(name)
    for name, prompt in catalog.items["prompts/list"].items():
        arguments = prompt["arguments"] if isinstance(prompt.get("arguments"), list) else []
        names = [dig(argument, "name") for argument in arguments]
        required = [dig(argument, "name") for argument in arguments if dig(argument, "required")]
        subject = add("prompts/get", name, _strings(names, required), named(name))
        completing(subject, {"type": "ref/prompt", "name": name}, names)
    for template in catalog.items["resources/templates/list"]:
        names = _variables(template)
        subject = add("resources/read", template, _strings(names, names), reading(template))
        completing(subject, {"type": "ref/resource", "uri": template}, names)
    if uris := list(catalog.items["resources/list"])[:200]:
        schema = _strings([], ["uri"]) | {"properties": {"uri": {"enum": uris}}}
        add("resources/read", "listed resources", schema, lambda a: {"uri": a.get("uri", "")})

    # One vocabulary for all, in both eras, so that what one tool returns can be passed to another.
    vocabulary = known[0].vocabulary if known else Vocabulary()
    for subject in found:
        subject.vocabulary = vocabulary
    for items in catalog.items.values():
        for path, part in walk(list(items.values())[:200]):
            if isinstance(part, str) and path[-1] in ("name", "description", "uri", "title"):
                vocabulary.hear(part)
    return found


def _strings(names: list[Any], required: list[Any]) -> dict[str, Any]:
    properties = {str(name): {"type": "string"} for name in names}
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | {"required": [str(name) for name in required]}


def _variables(template: str) -> list[str]:
    names = (name for _, listed in _EXPRESSION.findall(template) for name in listed.split(","))
    return [re.sub(r"\*|:\d+", "", name) for name in names]


def _expand(template: str, values: Any) -> str:
    """Like RFC 6570, but a value's own percent signs stay, so that bad escapes get through."""

    def one(match: re.Match[str]) -> str:
        operator, parts = match[1], []
        for name in _variables(match[0]):
            if name in values:
                safe = "%/" if operator in ("+", "#") else "%"
                text = quote(str(values[name]), safe, errors="surrogatepass")
                parts.append(f"{name}={text}" if operator in ("?", "&", ";") else text)
        joint = {"?": "&", "": ",", "+": ",", "#": ","}.get(operator, operator)
        return (operator.strip("+") if parts else "") + joint.join(parts)

    return _EXPRESSION.sub(one, template)
