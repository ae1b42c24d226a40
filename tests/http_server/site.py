"""A server to test, and a client that shows HTTP as it is."""

import json
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial
from typing import Annotated

import httpx
import msgspec
import trio
from hypercorn import Config
from hypercorn.trio import serve
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.httpd.sockets import Raw
from trio_mcp import Context, Server
from trio_mcp._protocol.sse import EventParser

MODERN, LEGACY = "2026-07-28", "2025-11-25"
LISTEN = {"notifications": {"toolsListChanged": True}}
_marker = ContextVar("marker", default="")


class Tools:
    def __init__(self):
        self.started = trio.Semaphore(0)
        self.release = trio.Event()
        self.cancelled = trio.Event()
        self.finished = trio.Event()
        self.sent = 0

    def server(self, **options):
        server = Server("test", **options)
        for tool in (self.echo, self.wait, self.flood, self.confirm, self.whoami, self.mark):
            server.tool(tool)
        if server.auth is not None:
            server.tool(self.echo, name="admin", scopes=["admin"])
        server.tool(self.region)
        return server

    async def echo(self, text: str = "") -> str:
        return text

    async def wait(self, ctx: Context, text: str = "done", before: int = 0, after: int = 0) -> str:
        try:
            for step in range(before):
                await ctx.progress(step)
            self.started.release()
            await self.release.wait()
        except trio.Cancelled:
            self.cancelled.set()
            raise
        for step in range(after):
            await ctx.progress(before + step)
        self.finished.set()
        return text

    async def flood(self, ctx: Context) -> str:
        try:
            while True:
                self.sent += 1
                await ctx.progress(self.sent, message="x" * 2**16)
        finally:
            self.cancelled.set()

    async def confirm(self, ctx: Context) -> str:
        return str(await ctx.elicit("Sure?", bool))

    async def whoami(self, ctx: Context) -> str:
        return f"{ctx.user and ctx.user.id} {ctx.headers!r}"

    async def mark(self, text: str) -> str:
        previous = _marker.get()
        _marker.set(text)
        return previous

    async def region(
        self, name: Annotated[str, msgspec.Meta(extra_json_schema={"x-mcp-header": "Region"})]
    ) -> str:
        return name


def call(name, /, **arguments):
    return "tools/call", {"name": name, "arguments": arguments}


def text_of(message):
    return message["result"]["content"][0]["text"]


class Site:
    """Speaks the modern era. `session` gives one that speaks a legacy revision."""

    def __init__(self, http, url, server, headers=None):
        self.http, self.url, self.server = http, url, server
        self.headers = headers or {"mcp-protocol-version": MODERN}
        self.port = httpx.URL(url).port

    def using(self, **headers):
        """The same with other headers. `None` takes one away."""
        headers = self.headers | {name.replace("_", "-"): v for name, v in headers.items()}
        return Site(self.http, self.url, self.server, headers)

    def build(self, method="tools/list", params=None, id=1):
        meta = {"progressToken": "p"}
        headers = {"accept": "application/json, text/event-stream"}
        if self.headers["mcp-protocol-version"] == MODERN:
            meta["io.modelcontextprotocol/protocolVersion"] = MODERN
            meta["io.modelcontextprotocol/clientCapabilities"] = {}
            headers |= {"mcp-method": method, "mcp-name": (params or {}).get("name")}
        message = {"jsonrpc": "2.0", "method": method, "params": {"_meta": meta, **(params or {})}}
        return self.request("POST", message if id is None else {**message, "id": id}, headers)

    def request(self, verb, body=None, headers=None):
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        headers = {"content-type": "application/json", **(headers or {}), **self.headers}
        present = {name: value for name, value in headers.items() if value is not None}
        return httpx.Request(verb, self.url, content=content, headers=present)

    async def post(self, *message, **options):
        return await self.http.send(self.build(*message, **options))

    async def send(self, verb, body=None):
        return await self.http.send(self.request(verb, body))

    async def stream(self, *message, **options):
        return Events(await self.http.send(self.build(*message, **options), stream=True))

    async def get(self, last_id=None):
        request = self.request("GET", headers={"last-event-id": last_id})
        return Events(await self.http.send(request, stream=True))

    async def raw(self, *message):
        """Send a request on a socket of its own, and read nothing."""
        request = self.build(*message)
        head = [b"POST %b HTTP/1.1" % request.url.raw_path, *map(b": ".join, request.headers.raw)]
        return await Raw.open(self.port, b"\r\n".join([*head, b"", request.content]))

    async def initialize(self, version=LEGACY):
        info, capabilities = {"name": "test", "version": "1"}, {"elicitation": {}}
        params = {"protocolVersion": version, "capabilities": capabilities, "clientInfo": info}
        return await self.using(mcp_protocol_version=None).post("initialize", params)

    async def session(self, version=LEGACY):
        id = (await self.initialize(version)).headers["mcp-session-id"]
        return self.using(mcp_protocol_version=version, mcp_session_id=id)


class Events:
    def __init__(self, response):
        self.response, self.close = response, response.aclose
        self.status = response.status_code
        self.chunks = response.aiter_raw()
        self.parser = EventParser()
        self._ready = []

    async def next(self):
        """The next message, or `None` at the end."""
        while not self._ready:
            if (chunk := await anext(self.chunks, None)) is None:
                return None
            self._ready += [json.loads(e.data) for e in self.parser.feed(chunk) if e.data]
        return self._ready.pop(0)

    async def rest(self):
        messages = []
        while message := await self.next():
            messages.append(message)
        return messages


def mounted(app, prefix, server=None):
    @asynccontextmanager
    async def lifespan(_):
        async with server.running():
            yield

    return Starlette(routes=[Mount(prefix, app)], lifespan=lifespan if server else None)


async def under_hypercorn(app, task_status):
    config = Config.from_mapping(bind=["127.0.0.1:0"], graceful_timeout=0, loglevel="WARNING")
    async with trio.open_nursery() as nursery:
        (url,) = await nursery.start(partial(serve, app, config))
        task_status.started(url)
