"""A modern client that leaves input rounds and tasks to the test."""

from contextlib import asynccontextmanager
from itertools import count

import msgspec
import trio

from trio_mcp import Server, User, serve_stream

META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {
        "elicitation": {},
        "extensions": {"io.modelcontextprotocol/tasks": {}},
    },
}


class Wire:
    def __init__(self, channel):
        self._channel, self._ids = channel, count()

    async def request(self, method, **params):
        """The result, or the error."""
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method}
        await self._channel.send(
            msgspec.json.encode(message | {"params": {"_meta": META} | params})
        )
        response = msgspec.json.decode(await self._channel.receive())
        return response.get("result") or response["error"]

    async def call(self, name, arguments, previous=None, answers=None):
        more = {"requestState": previous["requestState"]} if previous else {}
        more |= {} if answers is None else {"inputResponses": answers}
        return await self.request("tools/call", name=name, arguments=arguments, **more)


class _End(trio.abc.Channel):
    def __init__(self, sink, source):
        self._sink, self._source = sink, source

    async def send(self, value):
        await self._sink.send(value)

    async def receive(self):
        return await self._source.receive()

    async def aclose(self):
        self._sink.close()
        self._source.close()


@asynccontextmanager
async def raw(server: Server, user=None):
    (to_server, from_client), (to_client, from_server) = (
        trio.open_memory_channel(10) for _ in range(2)
    )
    user = User(user) if isinstance(user, str) else user
    async with (
        server.running(),
        trio.open_nursery() as nursery,
        _End(to_server, from_server) as end,
    ):
        nursery.start_soon(lambda: serve_stream(server, _End(to_client, from_client), user=user))
        yield Wire(end)
