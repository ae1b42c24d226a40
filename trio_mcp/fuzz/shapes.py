"""What each revision allows in a message, stated strictly: a null is not an absent member.

The rules are built as JSON Schemas so that a compiled validator can apply them. In `_object`, a
name that ends in "_" is optional.
"""

from functools import cache
from typing import Any

import jsonschema_rs

from .case import BATCHING, CANCELLED, CAPABILITIES, LISTEN, LISTS, META, MODERN, VERSION

Rule = dict[str, Any]

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
_STR: Rule = {"type": "string"}
_INT: Rule = {"type": "integer"}
_NUM: Rule = {"type": "number"}
_BOOL: Rule = {"type": "boolean"}
_MAP: Rule = {"type": "object"}
_ID: Rule = {"type": ["string", "integer"]}
_BASE64: Rule = {"type": "string", "pattern": r"^[A-Za-z0-9+/\r\n]*=?=?[\r\n]*$"}


def _object(**members: Rule) -> Rule:
    return {
        "type": "object",
        "properties": {name.removesuffix("_"): rule for name, rule in members.items()},
        "required": [name for name in members if not name.endswith("_")],
    }


def _list(item: Rule) -> Rule:
    return {"type": "array", "items": item}


def _map(value: Rule) -> Rule:
    return {"type": "object", "additionalProperties": value}


def _one_of(*values: str) -> Rule:
    return {"enum": list(values)}


def _tagged(tag: str, kinds: dict[str, Rule]) -> Rule:
    """A union that reports the fault inside the branch that `tag` selects."""
    cases = [{"if": _object(**{tag: _one_of(kind)}), "then": kinds[kind]} for kind in kinds]
    return _object(**{tag: _one_of(*kinds)}) | {"allOf": cases}


@cache
def _rules(revision: str) -> dict[str, Rule]:
    """Keys are "result METHOD", "params METHOD" (the server's), "client METHOD", "error CODE"."""

    def since(first: str, **members: Rule) -> dict[str, Rule]:
        return members if revision >= first else {}

    modern = revision == MODERN
    role, level = _one_of("user", "assistant"), _one_of(*LOG_LEVELS)
    meta = since("2025-06-18", _meta_=_MAP)
    icon = _object(src=_STR, mimeType_=_STR, sizes_=_list(_STR), theme_=_one_of("dark", "light"))
    named = {"name": _STR} | since("2025-06-18", title_=_STR)
    icons = since("2025-11-25", icons_=_list(icon))
    listed = named | icons | meta | {"description_": _STR}
    annotations = _object(
        audience_=_list(role),
        priority_=_NUM | {"minimum": 0, "maximum": 1},
        **since("2025-06-18", lastModified_=_STR),
    )
    annotated = meta | {"annotations_": annotations}
    resource = _object(**listed | annotated, uri=_STR, mimeType_=_STR, size_=_INT)
    contents = _object(**meta, uri=_STR, mimeType_=_STR) | {
        "anyOf": [_object(text=_STR), _object(blob=_BASE64)]
    }
    media = _object(**annotated, data=_BASE64, mimeType=_STR)
    block = _tagged(
        "type",
        {"text": _object(**annotated, text=_STR), "image": media}
        | {"resource": _object(**annotated, resource=contents)}
        | since(BATCHING, audio=media)
        | since("2025-06-18", resource_link=resource),
    )

    dialect = since("2025-11-25", **{"$schema_": _STR})
    fields = {} if modern else {"properties_": _map(_MAP), "required_": _list(_STR)}
    arguments = _object(type=_one_of("object"), **dialect, **fields)
    hints = {f"{h}Hint_": _BOOL for h in ("readOnly", "destructive", "idempotent", "openWorld")}
    execution = _object(taskSupport_=_one_of("forbidden", "optional", "required"))
    prompt_argument = _object(**named, description_=_STR, required_=_BOOL)
    items = {
        "tools": _object(
            **listed,
            inputSchema=arguments,
            **since(BATCHING, annotations_=_object(title_=_STR, **hints)),
            **since("2025-06-18", outputSchema_=_object(**dialect) if modern else arguments),
            **({"execution_": execution} if revision == "2025-11-25" else {}),
        ),
        "prompts": _object(**listed, arguments_=_list(prompt_argument)),
        "resources": resource,
        "resourceTemplates": _object(**listed | annotated, uriTemplate=_STR, mimeType_=_STR),
    }

    program = _object(
        **named, **icons, version=_STR, **since("2025-11-25", description_=_STR, websiteUrl_=_STR)
    )
    changing = _object(listChanged_=_BOOL)
    capabilities = _object(
        experimental_=_map(_MAP),
        logging_=_MAP,
        prompts_=changing,
        tools_=changing,
        resources_=_object(listChanged_=_BOOL, subscribe_=_BOOL),
        **since(BATCHING, completions_=_MAP),
        **since(MODERN, extensions_=_map(_MAP)),
    )
    server_info = since(MODERN, **{f"{META}serverInfo_": program})
    base = {"_meta_": _object(**server_info)} | since(MODERN, resultType=_STR)
    cached = base | since(
        MODERN, ttlMs=_INT | {"minimum": 0}, cacheScope=_one_of("public", "private")
    )
    form = _object(type=_one_of("object"), properties=_map(_object(type=_STR)))
    questions = {
        "roots/list": _MAP,
        "sampling/createMessage": _object(
            maxTokens=_INT, messages=_list(_object(role=role, content={})), systemPrompt_=_STR
        ),
        "elicitation/create": _object(message=_STR)
        | {"anyOf": [_object(requestedSchema=form), _object(mode=_one_of("url"), url=_STR)]},
    }
    question = _tagged(
        "method",
        {m: _object(params=rule) for m, rule in questions.items()} | {"roots/list": _MAP},
    )
    completion = _object(values=_list(_STR) | {"maxItems": 100}, total_=_INT, hasMore_=_BOOL)
    results = {
        "": _object(**base),
        "initialize": _object(
            **base,
            protocolVersion=_STR,
            capabilities=capabilities,
            serverInfo=program,
            instructions_=_STR,
        ),
        "server/discover": _object(
            **cached, supportedVersions=_list(_STR), capabilities=capabilities, instructions_=_STR
        ),
        "tools/call": _object(
            **base,
            content=_list(block),
            isError_=_BOOL,
            **since("2025-06-18", structuredContent_={} if modern else _MAP),
        ),
        "prompts/get": _object(
            **base, description_=_STR, messages=_list(_object(role=role, content=block))
        ),
        "resources/read": _object(**cached, contents=_list(contents)),
        "completion/complete": _object(**base, completion=completion),
        "input_required": _object(**base, inputRequests_=_map(question), requestState_=_STR)
        | {"anyOf": [{"required": ["inputRequests"]}, {"required": ["requestState"]}]},
    }
    for method, (member, _) in LISTS.items():
        results[method] = _object(**cached, nextCursor_=_STR, **{member: _list(items[member])})

    wanted = _object(
        toolsListChanged_=_BOOL,
        promptsListChanged_=_BOOL,
        resourcesListChanged_=_BOOL,
        resourceSubscriptions_=_list(_STR),
    )
    params = questions | {
        "notifications/progress": _object(
            progressToken=_ID, progress=_NUM, total_=_NUM, **since(BATCHING, message_=_STR)
        ),
        "notifications/message": _object(level=level, data={}, logger_=_STR),
        "notifications/resources/updated": _object(uri=_STR),
        "notifications/subscriptions/acknowledged": _object(notifications=wanted),
        CANCELLED: _object(
            reason_=_STR, **{"requestId_" if revision == "2025-11-25" else "requestId": _ID}
        ),
    }

    declared = _object(elicitation_=_MAP, sampling_=_MAP, roots_=changing)
    envelope = {VERSION: _STR, CAPABILITIES: declared, f"{META}logLevel_": level}
    envelope[f"{META}clientInfo_"] = program
    token = _object(progressToken_=_ID, **since(MODERN, **envelope))
    common = {"_meta" if modern else "_meta_": token}
    call = common | since(MODERN, requestState_=_STR, inputResponses_=_map(_MAP))
    reference = {"ref/prompt": _object(name=_STR), "ref/resource": _object(uri=_STR)}
    requests = dict.fromkeys(LISTS, _object(**common, cursor_=_STR)) | {
        "": _object(**common),
        "initialize": _object(protocolVersion=_STR, capabilities=declared, clientInfo=program),
        "tools/call": _object(**call, name=_STR, arguments_=_MAP),
        "prompts/get": _object(**call, name=_STR, arguments_=_map(_STR)),
        "resources/read": _object(**call, uri=_STR),
        "resources/subscribe": _object(**common, uri=_STR),
        "resources/unsubscribe": _object(**common, uri=_STR),
        "logging/setLevel": _object(**common, level=level),
        "completion/complete": _object(
            **common,
            ref=_tagged("type", reference),
            argument=_object(name=_STR, value=_STR),
            context_=_object(arguments_=_map(_STR)),
        ),
        LISTEN: _object(**common, notifications=wanted),
        CANCELLED: _object(requestId=_ID, reason_=_STR, _meta_=_MAP),
    }

    error = {"code": _INT, "message": _STR}
    errors = {"": _object(**error)}
    if modern:
        errors["-32021"] = _object(**error, data=_object(requiredCapabilities=_MAP))
        errors["-32022"] = _object(**error, data=_object(supported=_list(_STR), requested=_STR))
    groups = {"result": results, "params": params | {"": _MAP}, "client": requests, "error": errors}
    return {
        f"{kind} {name}": rule for kind, rules in groups.items() for name, rule in rules.items()
    }


@cache
def _validator(revision: str, name: str) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(_rules(revision)[name], offline=True)


def fault(revision: str, kind: str, name: str, value: Any) -> tuple[str, str] | None:
    """Where `value` first breaks the rules and how, or None. Unknown names get general rules."""
    key = f"{kind} {name}"
    return first_error(_validator(revision, key if key in _rules(revision) else f"{kind} "), value)


def first_error(validator: jsonschema_rs.Validator, value: Any) -> tuple[str, str] | None:
    """The place, without list positions so that it can group faults, and the reason."""
    try:
        if validator.is_valid(value):
            return None
        error = next(iter(validator.iter_errors(value)))
    except ValueError:  # A value that the validator cannot hold proves nothing.
        return None
    place = ".".join(part for part in error.instance_path if isinstance(part, str))
    keyword = str(error.schema_path[-1]) if error.schema_path else "schema"
    return f"{place[:80] or 'top level'} ({keyword})", error.message[:300]
