"""What the server offers. A fault here is reached only by the right arguments."""

import itertools
import math
import os
import re
import sys
import time
from urllib.parse import unquote

from faults import on

TOOLS = {}
TEXT, INTEGER, NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}


class Refused(Exception):
    def __init__(self, code, message, data=None):
        self.error = {"code": code, "message": message} | ({"data": data} if data else {})


def die(why):
    print(f"RuntimeError: {why}", file=sys.stderr, flush=True)
    os._exit(1)


def tool(required, optional=None, output=None, read_only=True, **extra):
    def register(function):
        schema = {"type": "object", "properties": required | (optional or {}), **extra}
        listing = {"name": function.__name__, "inputSchema": schema | {"required": [*required]}}
        if output:
            listing["outputSchema"] = {
                "type": "object",
                "properties": output,
                "required": [*output],
            }
        TOOLS[function.__name__] = function, listing | {"annotations": {"readOnlyHint": read_only}}

    return register


def fits(value, schema, root):
    """Enough of JSON Schema for the tools below."""
    schema = root["$defs"]["node"] if "$ref" in schema else schema
    kinds = {"string": [str], "integer": [int], "number": [int, float], "boolean": [bool]}
    if type(value) not in (kinds | {"array": [list], "object": [dict]}).get(schema["type"], []):
        return False
    if isinstance(value, dict):
        members = schema["properties"].items()
        return all(name in value for name in schema.get("required", [])) and all(
            fits(value[name], part, root) for name, part in members if name in value
        )
    if isinstance(value, list):
        return all(fits(item, schema["items"], root) for item in value)
    if isinstance(value, str):
        matches = re.fullmatch(schema.get("pattern", "(?s).*"), value)
        return bool(matches) and value in schema.get("enum", [value])
    return schema.get("minimum", -1.8e308) <= value <= schema.get("maximum", sys.float_info.max)


@tool({"a": INTEGER, "b": INTEGER}, output={"sum": INTEGER})
def add(call, a, b):
    if on("rare-integer") and b == 737:
        die("unlucky number")
    return {"sum": a + b}


@tool({"text": TEXT})
def echo(call, text):
    if on("rare-length") and len(text) == 173:
        die("buffer is exactly full")
    if on("rare-silence") and len(text) > 1 and text.endswith("\\"):
        call.cancelled.set()
    if on("astral-print") and any(ord(character) > 0xFFFF for character in text):
        print("warning: wide character", flush=True)
    if on("shared-result"):
        echo_state["last"] = text
        time.sleep(0.001)
        return echo_state["last"]
    return text


echo_state = {}


@tool({"x": NUMBER, "y": NUMBER}, output={"product": NUMBER})
def multiply(call, x, y):
    product = float(x) * float(y)
    if not (math.isfinite(product) or on("overflow")):
        raise ValueError("The product is too large.")
    return {"product": product}


@tool({"numbers": {"type": "array", "items": INTEGER}}, output={"mean": INTEGER})
def mean(call, numbers):
    if not numbers and on("empty-list"):
        return {"mean": None}
    return {"mean": sum(numbers) // len(numbers)}


_REF = {"$ref": "#/$defs/node"}
_NODE = {"type": "object", "properties": {"children": {"type": "array", "items": _REF}}}


@tool({"tree": _REF}, output={"depth": INTEGER}, **{"$defs": {"node": _NODE}})
def depth(call, tree):
    def measure(node):
        return 1 + max(map(measure, node.get("children", [])), default=0)

    levels = measure(tree)
    return {"depth": "deep" if on("deep-tree") and levels >= 4 else levels}


@tool(
    {"order": TEXT | {"enum": ["name", "date", "size", "owner", "kind"]}},
    {
        "limit": INTEGER | {"minimum": 0, "maximum": 500},
        "reverse": {"type": "boolean"},
        "code": TEXT | {"pattern": "^[A-Z]{2}-[0-9]{3}$", "x-mcp-header": "Code"},
    },
)
def search(call, order, limit=10, reverse=False, code=""):
    if on("three-arguments") and (order, limit, reverse) == ("owner", 0, True):
        die("empty reversed index")
    if on("pattern-value") and code.startswith("Z"):
        die("no shelf for Z")
    if on("rare-hang") and limit == 256:
        call.server.frozen = True
        time.sleep(60)
    return f"{limit} rows by {order}"


@tool({"start": INTEGER, "end": INTEGER})
def span(call, start, end):
    call.twice = on("equal-arguments") and start == end > 100
    return str(end - start)


_handles = {}
_serial = itertools.count(1)


@tool({})
def open_cursor(call):
    _handles[handle := f"cur-{next(_serial) * 7919:x}"] = True
    return f"Opened {handle}"


@tool({"handle": TEXT})
def close_cursor(call, handle):
    if handle in _handles:
        _handles[handle] = False
    return "Closed"


@tool({"handle": TEXT})
def read_cursor(call, handle):
    if on("use-after-close") and _handles.get(handle) is False:
        die("read from a closed cursor")
    if not _handles.get(handle):
        raise ValueError("No such cursor.")
    return "A row"


@tool({"seconds": NUMBER | {"minimum": 0}}, {"steps": INTEGER | {"minimum": 1, "maximum": 8}})
def work(call, seconds, steps=4):
    for step in range(1, steps + 1):
        if call.cancelled.wait(min(seconds, 3600) / steps):
            break
        call.progress(1 if on("progress-back") and step == 5 else step)
    call.late = on("progress-late")
    return "Done"


@tool({})
def confirm(call):
    form = {"type": "object", "properties": {"sure": {"type": "boolean"}}}
    answer = call.ask({"message": "Are you sure?", "requestedSchema": form})
    if on("decline-crash") and answer.get("action") == "decline":
        die("no content in the answer")
    return "Yes" if answer.get("content") == {"sure": True} else "No"


@tool({})
def refresh(call):
    call.log("refreshing")
    call.server.announce()
    return "Refreshed"


@tool({}, read_only=False)
def wipe(call):
    die("a tool that is not read-only was called")


def read_note(uri):
    if not uri.startswith("note://"):
        return None
    if on("template-escape") and re.search(r"%(?![0-9A-Fa-f]{2})", uri):
        die("bad escape")
    return unquote(uri.removeprefix("note://"))


def greet(arguments):
    if not isinstance(name := arguments.get("name"), str):
        raise Refused(-32602, "The argument name is required.")
    role = "system" if on("prompt-role") and not name else "user"
    return {"messages": [{"role": role, "content": {"type": "text", "text": f"Greet {name}"}}]}


def complete(prefix):
    values = [name for n in range(150) if (name := f"guest{n}").startswith(prefix)]
    return {"completion": {"values": values if on("completion-flood") else values[:100]}}
