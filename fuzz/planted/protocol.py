"""MCP in both eras, on the standard library alone, with a thread for each tool call."""

import hashlib
import hmac
import itertools
import json
import os
import queue
import threading

import tools
from faults import on
from tools import Refused, die

MODERN = "2026-07-28"
LEGACY = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"]
META = "io.modelcontextprotocol/"
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {},
    "resources": {},
    "completions": {},
    "logging": {},
}
INFO = {"name": "planted", "version": "1"}
_KEY = os.urandom(16)
_PAGE = 5
_served = itertools.count(1)
_listeners = {}


class InputRequired(Exception):
    pass


def member(value, name, kind, default=None):
    found = value.get(name, default)
    if not isinstance(found, kind):
        raise Refused(-32602, f"{name} is missing or has the wrong type.")
    return found


def error(id, code, message):
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}


def _refuse_constant(name):
    raise ValueError(name)


def parse(data):
    """The message, or the error that answers it."""
    try:
        message = json.loads(data.decode(), parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as problem:
        if on("bad-utf8") and isinstance(problem, UnicodeDecodeError):
            die("cannot decode")
        if on("deep-json") and isinstance(problem, RecursionError):
            die("stack overflow")
        return None, error(None, -32700, "Parse error")
    if not isinstance(message, dict):
        if on("not-an-object") and not isinstance(message, list):
            die("no attribute get")
        return None, error(None, -32600, "Not an object")
    id = message.get("id")
    readable = type(id) in (int, str)
    if "method" not in message and ("result" in message or "error" in message):
        return message, None
    valid = message.get("jsonrpc") == "2.0" and isinstance(message.get("method"), str)
    if not valid or ("id" in message and not readable):
        return None, error(id if readable else None, -32600, "Invalid request")
    return message, None


class Call:
    def __init__(self, server, message, send):
        self.server, self.send = server, send
        self.id, self.method = message["id"], message["method"]
        self.params, self.meta = message.get("params", {}), {}
        self.cancelled = threading.Event()
        self.modern = self.twice = self.late = False

    def notify(self, method, params):
        self.send({"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params})

    def progress(self, value):
        if type(token := self.meta.get("progressToken")) in (int, str):
            self.notify("progress", {"progressToken": token, "progress": value})

    def log(self, text):
        if not self.modern or self.meta.get(META + "logLevel") or on("unasked-log"):
            self.notify("message", {"level": "emergency", "data": text})

    def ask(self, params):
        declared = self.meta[META + "clientCapabilities"] if self.modern else self.server.declared
        if "elicitation" not in declared and not on("undeclared"):
            if not self.modern:
                raise ValueError("The client cannot be asked.")
            raise Refused(-32021, "Cannot ask", {"requiredCapabilities": {"elicitation": {}}})
        question = {"method": "elicitation/create", "params": params}
        if not self.modern:
            answers = self.server.questions[id := f"q{next(_served)}"] = queue.Queue()
            self.send({"jsonrpc": "2.0", "id": id, **question})
            answer = answers.get().get("result")
        else:
            state = hmac.new(_KEY, b"confirm", hashlib.sha256).hexdigest()
            if self.params.get("requestState", state) != state:
                if on("state-crash"):
                    die("bad signature")
                raise Refused(-32602, "The requestState is not ours.")
            if (answer := member(self.params, "inputResponses", dict, {}).get("q")) is None:
                raise InputRequired({"inputRequests": {"q": question}, "requestState": state})
        return answer if isinstance(answer, dict) else {}


class Server:
    """One stdio connection, one legacy HTTP session, or one modern HTTP request."""

    frozen = False

    def __init__(self):
        self.revision, self.declared = None, {}
        self.running, self.questions, self.finished = {}, {}, set()

    def announce(self):
        for call, wanted in list(_listeners.items()):
            if wanted or on("unasked-topic"):
                call.notify("tools/list_changed", {"_meta": {META + "subscriptionId": call.id}})

    def receive(self, message, send):
        """Act on one message. Returns the call if it is still running."""
        if "method" not in message:
            if isinstance(id := message.get("id"), str) and id in self.questions:
                self.questions.pop(id).put(message)
        elif "id" not in message or (on("id-falsy") and not message["id"]):
            self._notice(message, send)
        elif not (on("list-params") and message.get("params") == []):
            if next(_served) == 1500 and on("long-run"):
                die("the table is full")
            call = Call(self, message, send)
            if call.method != "tools/call":
                self._answer(call)
            elif not (on("burst") and len(self.running) >= 8):
                self.running[call.id] = call
                threading.Thread(target=self._answer, args=[call], daemon=True).start()
            return call
        return None

    def _notice(self, message, send):
        params = message.get("params")
        if message["method"] == "notifications/cancelled":
            if isinstance(params, dict) and type(id := params.get("requestId")) in (int, str):
                self.cancel(id)
        elif on("answers-notifications") and "unknown" in message["method"]:
            send(error(None, -32601, "Method not found"))

    def cancel(self, id):
        if on("cancel-finished") and id in self.finished:
            die("no such request")
        for key in (id, str(id)) if on("cancel-by-text") else (id,):
            if call := self.running.get(key):
                if on("cancel-running") and call.method == "tools/call":
                    die("cancelled inside a lock")
                _listeners.pop(call, None)
                if not (on("cancel-ignored") or (on("cancel-zero") and not id)):
                    self.running.pop(key, None)
                    call.cancelled.set()

    def _answer(self, call):
        id = call.id
        if on("id-to-number") and isinstance(id, str) and id.isascii() and id.isdigit():
            id = int(id)
        if on("id-to-float") and isinstance(id, int) and abs(id) < 2**64:
            id = int(float(id))
        response = {"jsonrpc": "2.0", "id": id}
        try:
            if (result := self._dispatch(call)) is None:
                return
            response["result"] = result | ({"resultType": "complete"} if call.modern else {})
        except InputRequired as asking:
            response["result"] = asking.args[0] | {"resultType": "input_required"}
        except Refused as refusal:
            response["error"] = refusal.error
        self.running.pop(call.id, None)
        if on("cancel-finished"):
            self.finished.add(call.id)
        for _ in range(0 if call.cancelled.is_set() else 1 + call.twice):
            call.send(response)
        if call.late:
            call.progress(99)

    def _dispatch(self, call):
        method, params = call.method, call.params
        if not isinstance(params, dict):
            raise Refused(-32602, "params must be an object.")
        call.meta = member(params, "_meta", dict, {})
        if method == "initialize":
            asked = member(params, "protocolVersion", str)
            self.declared = member(params, "capabilities", dict)
            # It does not take batches, so it does not agree to the revision that has them.
            known = (asked in LEGACY and asked != "2025-03-26") or on("echoes-version")
            self.revision = asked if known else LEGACY[0]
            return {
                "protocolVersion": self.revision,
                "capabilities": CAPABILITIES,
                "serverInfo": INFO,
            }
        if self.revision is None:
            call.modern = True
            asked = member(call.meta, META + "protocolVersion", str)
            if asked != MODERN and not on("any-version"):
                raise Refused(-32022, "Unsupported", {"supported": [MODERN], "requested": asked})
            member(call.meta, META + "clientCapabilities", dict)
        cache = {"ttlMs": 0, "cacheScope": "private"} if call.modern else {}
        match method:
            case "server/discover" if call.modern:
                return {"supportedVersions": [MODERN], "capabilities": CAPABILITIES} | cache
            case "subscriptions/listen" if call.modern:
                return self._listen(call)
            case "ping" | "logging/setLevel" if not call.modern:
                return {}
            case "tools/list":
                return _page(params) | cache
            case "tools/call":
                return _call_tool(call)
            case "prompts/list":
                arguments = [{"name": "name", "required": True}]
                return {"prompts": [{"name": "greet", "arguments": arguments}]} | cache
            case "prompts/get":
                if params.get("name") != "greet":
                    raise Refused("-32602" if on("string-code") else -32602, "Unknown prompt")
                return tools.greet(member(params, "arguments", dict, {}))
            case "resources/list":
                return {"resources": [{"name": "first", "uri": "note://first"}]} | cache
            case "resources/templates/list":
                return {
                    "resourceTemplates": [{"name": "note", "uriTemplate": "note://{id}"}]
                } | cache
            case "resources/read":
                if (text := tools.read_note(uri := member(params, "uri", str))) is None:
                    raise Refused(-32602 if call.modern else -32002, "Resource not found")
                return {"contents": [{"uri": uri, "text": text}]} | ({} if on("no-ttl") else cache)
            case "completion/complete":
                return tools.complete(member(member(params, "argument", dict), "value", str))
        raise Refused(-32603 if on("unknown-method-code") else -32601, "Method not found")

    def _listen(self, call):
        wanted = member(call.params, "notifications", dict).get("toolsListChanged") is True
        granted = {"toolsListChanged": True} if wanted else {}
        tag = {META + "subscriptionId": call.id}
        call.notify("subscriptions/acknowledged", {"_meta": tag, "notifications": granted})
        self.running[call.id] = call
        _listeners[call] = wanted


def _page(params):
    cursor = member(params, "cursor", str, "0")
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 9):
        if on("cursor-crash"):
            die("invalid literal for int")
        raise Refused(-32602, "Invalid cursor")
    listings = [listing for _, listing in tools.TOOLS.values()]
    if on("bad-schema"):
        listings.append({"name": "odd", "inputSchema": {"type": "object", "not": {"type": "str"}}})
    start = int(cursor)
    page = {"tools": listings[start : start + _PAGE]}
    if start + _PAGE < len(listings) or on("cursor-endless"):
        page["nextCursor"] = str(start + _PAGE)
    elif on("cursor-loop") or on("null-cursor"):
        page["nextCursor"] = "0" if on("cursor-loop") else None
    return page


def _call_tool(call):
    name, arguments = member(call.params, "name", str), member(call.params, "arguments", dict, {})
    if name not in tools.TOOLS:
        if on("unknown-tool-served"):
            return {"content": []}
        raise Refused(-32602, "Unknown tool")
    function, listing = tools.TOOLS[name]
    schema = listing["inputSchema"]
    try:
        if not tools.fits(arguments, schema, schema):
            raise ValueError("The arguments do not match the schema.")
        value = function(call, **{k: v for k, v in arguments.items() if k in schema["properties"]})
        text = value if isinstance(value, str) else json.dumps(value)
    except (ValueError, ArithmeticError, RecursionError) as problem:
        return {"content": [{"type": "text", "text": str(problem)}], "isError": True}
    structured = {} if isinstance(value, str) else {"structuredContent": value}
    return {"content": [{"type": "text", "text": text}]} | structured
