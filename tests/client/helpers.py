"""A scripted server, and a real one whose calls a test can hold and watch."""

import json
import math
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest
import trio
import trio.testing

import trio_mcp
from trio_mcp._concurrency import call_back, open_nursery

MODERN, LEGACY = "2026-07-28", "2025-11-25"
CANCELLED = "notifications/cancelled"
EVERYTHING = {
    "tools": {"listChanged": True},
    "prompts": {},
    "resources": {"subscribe": True},
    "completions": {},
}
settle = trio.testing.wait_all_tasks_blocked


class End(trio.abc.Channel):
    def __init__(self, sink, source):
        self.sink, self.source = sink, source
        self.closed = False

    async def send(self, value):
        await self.sink.send(value)

    async def receive(self):
        return await self.source.receive()

    async def aclose(self):
        self.closed = True
        self.sink.close()
        await self.source.aclose()


def channel_pair(size=math.inf):
    (a_out, b_in), (b_out, a_in) = (trio.open_memory_channel(size) for _ in range(2))
    return End(a_out, a_in), End(b_out, b_in)


@dataclass
class Error:
    code: int
    data: object = None


def discovered(versions=(MODERN,), capabilities=EVERYTHING):
    return {"supportedVersions": list(versions), "capabilities": capabilities}


def initialized(version=LEGACY, capabilities=EVERYTHING):
    info = {"name": "fake", "version": "1"}
    return {"protocolVersion": version, "capabilities": capabilities, "serverInfo": info}


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


class Fake:
    """Answers each method as `script` says: a result, an `Error`, `None` for silence, or a
    function of the request that returns one of these.
    """

    def __init__(self, era, script=(), capabilities=EVERYTHING):
        self.target, self.end = channel_pair()
        self.heard = []
        self.script = {"server/discover": discovered(capabilities=capabilities)}
        if era == "legacy":
            self.script = {"initialize": initialized(capabilities=capabilities), "ping": {}}
        self.script.update(script)

    @property
    def methods(self):
        return [message.get("method") for message in self.heard]

    def find(self, method):
        return [message for message in self.heard if message.get("method") == method]

    def send(self, **message):
        self.end.sink.send_nowait(json.dumps({"jsonrpc": "2.0", **message}).encode())

    @asynccontextmanager
    async def connect(self, **options):
        async with open_nursery() as nursery:
            nursery.start_soon(self._serve, nursery)
            async with trio_mcp.connect(self.target, **options) as client:
                yield client
            await settle()
            nursery.cancel_scope.cancel()

    async def _serve(self, nursery):
        async for line in self.end.source:
            self.heard.append(message := json.loads(line))
            if "id" in message and "method" in message:
                nursery.start_soon(self._answer, message)

    async def _answer(self, request):
        reply = self.script.get(request["method"], Error(-32601))
        if callable(reply):
            reply = await call_back(reply, request)
        if self.target.closed or self.end.closed or reply is None:
            return
        if isinstance(reply, Error):
            error = {"code": reply.code, "message": "refused", "data": reply.data}
            self.send(id=request["id"], error=error)
        else:
            self.send(id=request["id"], result=reply)


def in_turn(*replies):
    remaining = iter(replies)
    return lambda request: next(remaining)


def after(seconds, reply):
    async def answer(request):
        await trio.sleep(seconds)
        return reply

    return answer


class Hold:
    """Code that waits until it is released, and says when it began and was cancelled."""

    def __init__(self):
        self.began, self.cancelled, self.release = trio.Event(), trio.Event(), trio.Event()

    async def wait(self, *_):
        self.began.set()
        try:
            await self.release.wait()
        except trio.Cancelled:
            self.cancelled.set()
            raise


class Bench(trio_mcp.Server):
    def __init__(self, **options):
        super().__init__("bench", "1.0", **options)
        self.held, self.asking = held, asking = Hold(), Hold()

        @self.tool
        async def echo(text: str = "alive") -> str:
            return text

        @self.tool
        async def hold() -> str:
            await held.wait()
            return "released"

        @self.tool
        async def ask(ctx: trio_mcp.Context) -> str:
            try:
                return str(await ctx.elicit("Your name?", str))
            except trio.Cancelled:
                asking.cancelled.set()
                raise

        @self.tool
        async def chatter(ctx: trio_mcp.Context, count: int, tag: str = "") -> str:
            for n in range(1, count + 1):
                await ctx.progress(n, count)
                await ctx.log("info", f"{tag}{n}")
            return "done"


async def assert_alive(client):
    assert (await client.call_tool("echo")).text == "alive"


async def cancel_when(event, function, *args):
    async with open_nursery() as nursery:
        nursery.start_soon(function, *args)
        await event.wait()
        nursery.cancel_scope.cancel()


async def failure_of(kind, function, *args):
    with pytest.raises(kind) as caught:
        await function(*args)
    return caught.value


async def warnings_of(client):
    """Closes the client, so that its events end."""
    await client.aclose()
    return [event.reason async for event in client.events() if event.kind == "warning"]


def tasks_below(task=None):
    nurseries = (task or trio.lowlevel.current_task()).child_nurseries
    children = [child for nursery in nurseries for child in nursery.child_tasks]
    return children + [task for child in children for task in tasks_below(child)]
