"""Streamable HTTP for both eras, on `http.server`."""

import base64
import json
import queue
import select
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from faults import on
from protocol import LEGACY, META, Server, error, parse
from tools import die

SESSIONS = {}
_NAMED = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_STATUS = {-32601: 404, -32602: 400, -32021: 400, -32022: 400}


def _object(value):
    return value if isinstance(value, dict) else {}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def reply(self, status, message=None, **headers):
        body = json.dumps(message).encode() if message else b""
        self.send_response(status)
        headers |= {"content-type": "application/json", "content-length": len(body)}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.reply(405)

    def do_DELETE(self):
        known = (id := self.headers["mcp-session-id"]) in SESSIONS
        if known and not on("session-undead"):
            del SESSIONS[id]
        self.reply(200 if known else 404)

    def foreign(self):
        origin = self.headers.get("origin", "http://localhost")
        if on("origin-prefix"):
            return not origin.startswith(("http://localhost", "http://127.0.0.1"))
        with suppress(ValueError):
            return urlsplit(origin).hostname not in ("localhost", "127.0.0.1") and not on(
                "any-origin"
            )
        return True

    def header(self, name):
        value = self.headers[name]
        if value and value.startswith("=?base64?"):
            with suppress(ValueError):
                return base64.b64decode(value[9:-2], validate=True).decode()
        return value

    def mismatch(self, message):
        params = _object(message.get("params"))
        version = _object(params.get("_meta")).get(META + "protocolVersion")
        mirrored = {"mcp-method": message["method"], "mcp-protocol-version": version}
        if message["method"] in _NAMED and not on("name-unchecked"):
            mirrored["mcp-name"] = params.get(_NAMED[message["method"]])
        if message["method"] == "tools/call" and params.get("name") == "search":
            mirrored["mcp-param-code"] = _object(params.get("arguments")).get("code")
        return any(self.header(name) != value for name, value in mirrored.items())

    def do_POST(self):
        length = self.headers.get("content-length", "")
        if not (length.isdigit() and int(length) < 2**25):
            if on("http-crash") and length:
                die("invalid literal for int")
            self.close_connection = True
            return self.reply(400)
        message, refusal = parse(self.rfile.read(int(length)))
        if self.foreign():
            return self.reply(403)
        if refusal:
            return self.reply(400, refusal)
        session, version = self.headers["mcp-session-id"], self.headers["mcp-protocol-version"]
        is_request, headers = "id" in message and "method" in message, {}
        if message.get("method") == "initialize":
            headers["mcp-session-id"] = session = uuid.uuid4().hex
            SESSIONS[session] = server = Server()
        elif session is not None:
            if (server := SESSIONS.get(session)) is None:
                return self.reply(404)
            if version not in (None, *LEGACY):
                return self.reply(400)
        elif is_request and self.mismatch(message):
            return self.reply(400, error(message["id"], -32020, "Header mismatch"))
        else:
            server = Server()
        outbox = queue.Queue()
        call = server.receive(message, outbox.put)
        if call is None:
            return self.reply(200 if on("notification-200") else 202)
        return self.relay(call, outbox, headers)

    def relay(self, call, outbox, headers):
        streaming = False
        while not call.cancelled.is_set():
            try:
                message = outbox.get(timeout=0.02)
            except queue.Empty:
                if select.select([self.connection], [], [], 0)[0]:  # The client has left.
                    if call.modern:
                        call.server.cancel(call.id)
                    break
                continue
            final = "method" not in message
            if final and not streaming:
                code = message.get("error", {}).get("code")
                return self.reply(
                    _STATUS.get(code, 200) if call.modern else 200, message, **headers
                )
            if not streaming:
                streaming = True
                self.send_response(200)
                self.send_header("content-type", "text/event-stream")
                self.send_header("connection", "close")
                self.end_headers()
            self.wfile.write(b"data: %b\n\n" % json.dumps(message).encode())
            if final:
                break
        self.close_connection = True
        return None


def serve(port):
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
