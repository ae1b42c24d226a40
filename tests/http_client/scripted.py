"""An HTTP server on loopback whose every byte a test can choose."""

import json
from collections import defaultdict
from contextlib import suppress

import h11
import trio

import trio_mcp

MODERN, LEGACY = "2026-07-28", "2025-11-25"
CAPABILITIES = {"tools": {"listChanged": True}}
INFO = {"name": "scripted", "version": "1"}
TOOLS_CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}


def event(message=None, **fields):
    head = "".join(f"{name}: {value}\n" for name, value in fields.items())
    return f"{head}data: {json.dumps(message) if message else ''}\n\n".encode()


def text(value):
    return {"content": [{"type": "text", "text": value}]}


class Request:
    """`kind` is the JSON-RPC method, "response", or the HTTP method if there is no body."""

    def __init__(self, head, body, stream):
        self.target = head.target.decode()
        self.headers = {name.decode(): value.decode() for name, value in head.headers}
        self.message = json.loads(body) if body else {}
        self.kind = self.message.get("method", "response") if body else head.method.decode()
        self.id, self.params = self.message.get("id"), self.message.get("params", {})
        self.time = trio.current_time()
        self.stream = stream
        self.is_complete = False
        self.client_left = trio.Event()

    def result(self, result):
        return {"jsonrpc": "2.0", "id": self.id, "result": result}

    def error(self, code, message="No", data=None):
        error = {"code": code, "message": message, "data": data}
        return {"jsonrpc": "2.0", "id": self.id, "error": error}

    def progress(self, step):
        params = {"progressToken": self.params["_meta"]["progressToken"], "progress": step}
        return {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}

    async def head(self, status, headers):
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        await self.stream.send_all(f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode())

    async def reply(self, status, body=b"", headers=None):
        kind = "text/html" if isinstance(body, bytes) else "application/json"
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"content-type": kind, "content-length": len(body), **(headers or {})}
        await self.head(status, headers)
        await self.stream.send_all(body)
        self.is_complete = True

    async def answer(self, result, headers=None):
        await self.reply(200, self.result(result), headers)

    async def begin(self, *chunks, headers=None):
        """Start an event stream. Returning without `end` cuts it."""
        stream = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        await self.head(200, stream | (headers or {}))
        await self.send(*chunks)

    async def send(self, *chunks):
        for chunk in chunks:
            await self.stream.send_all(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    async def end(self, *chunks):
        await self.send(*chunks, b"")
        self.is_complete = True

    async def hang(self):
        with suppress(trio.BrokenResourceError):
            await self.stream.receive_some()
        self.client_left.set()


class Scripted:
    """A well-behaved server of one era, until `on` replaces a part of it."""

    def __init__(self, era):
        self.era = era
        self.requests = []
        self.sockets = self.open_sockets = 0
        self.sessions = 0
        self._changed = trio.lowlevel.ParkingLot()
        self.handlers = defaultdict(lambda: self.default)

    async def serve(self, tls=None, task_status=trio.TASK_STATUS_IGNORED):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        port = listeners[0].socket.getsockname()[1]
        self.origin = f"http{'s' if tls else ''}://127.0.0.1:{port}"
        self.url = f"{self.origin}/mcp"
        if tls:
            listeners = [trio.SSLListener(listeners[0], tls, https_compatible=True)]
        task_status.started(self)
        await trio.serve_listeners(self._serve_socket, listeners)

    def connect(self, **options):
        # With a token no thread reads the credential store, so a mock clock can jump safely.
        return trio_mcp.connect(trio_mcp.HTTP(self.url, token="t"), **options)

    def on(self, *kinds):
        return lambda handler: self.handlers.update(dict.fromkeys(kinds, handler))

    def seen(self, kind):
        return [request for request in self.requests if request.kind == kind]

    @property
    def kinds(self):
        return [request.kind for request in self.requests]

    async def until(self, condition):
        while not condition():
            await self._changed.park()

    async def wait_for(self, kind, count=1):
        await self.until(lambda: len(self.seen(kind)) >= count)
        return self.seen(kind)[count - 1]

    def greeting(self, version=LEGACY):
        return {"protocolVersion": version, "capabilities": CAPABILITIES, "serverInfo": INFO}

    async def default(self, request):
        if request.kind == "server/discover" and self.era == "modern":
            await request.answer({"supportedVersions": [MODERN], "capabilities": CAPABILITIES})
        elif request.kind == "server/discover":
            await request.reply(400, b"Missing session")
        elif request.kind == "initialize":
            self.sessions += 1
            await request.answer(self.greeting(), {"Mcp-Session-Id": f"s{self.sessions}"})
        elif request.kind == "tools/call":
            await request.answer(text(request.params["name"]))
        elif request.kind == "tools/list":
            await request.answer({"tools": []})
        elif request.kind == "ping":
            await request.answer({})
        else:
            await request.reply(405 if request.kind == "GET" else 202)

    async def _serve_socket(self, stream):
        self.sockets += 1
        self.open_sockets += 1
        with suppress(trio.BrokenResourceError):
            while request := await _read(stream):
                self.requests.append(request)
                self._changed.unpark_all()
                await self.handlers[request.kind](request)
                if not request.is_complete:
                    break
        self.open_sockets -= 1
        self._changed.unpark_all()


async def _read(stream):
    parser, head, body = h11.Connection(h11.SERVER), None, b""
    while not isinstance(part := parser.next_event(), h11.EndOfMessage):
        if part is h11.NEED_DATA:
            if not (data := await stream.receive_some()):
                return None
            parser.receive_data(data)
        elif isinstance(part, h11.Request):
            head = part
        else:
            body += part.data
    return Request(head, body, stream)
