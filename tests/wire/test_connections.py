"""The codec's edge cases on live connections: a raw peer against our server, and our client."""

import json
import math
from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing

import trio_mcp
from tests import spec
from tests.wire.bad_input import DEEP, IDS, REFUSED
from tests.wire.instances import same
from trio_mcp import types

META = {
    "io.modelcontextprotocol/protocolVersion": spec.MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
}
INFO = {"name": "raw", "version": "0"}


@pytest.fixture(autouse=True)
def _hangs_fail_at_once(autojump_clock):
    pass


class Raw:
    """One end of a byte stream, which reads and writes with the standard library alone."""

    def __init__(self, stream):
        self._stream, self._buffer = stream, b""
        self.meta = {}

    async def send(self, *messages):
        for message in messages:
            line = message if isinstance(message, bytes) else json.dumps(message).encode()
            await self._stream.send_all(line + b"\n")

    async def receive(self):
        with trio.fail_after(1):
            while b"\n" not in self._buffer:
                self._buffer += (data := await self._stream.receive_some())
                assert data, "the connection was closed"
        line, self._buffer = self._buffer.split(b"\n", 1)
        return json.loads(line.decode())

    def request(self, id, method, **params):
        params["_meta"] = {**self.meta, **params.get("_meta", {})}
        return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}

    def call(self, id, name, **arguments):
        return self.request(id, "tools/call", name=name, arguments=arguments)

    async def ask(self, message):
        await self.send(message)
        return await self.receive()


def cancel(id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}


@asynccontextmanager
async def our_server(era):
    """On the way out, checks that the server still answers and has said nothing more."""
    server = trio_mcp.Server("edge")
    ours, theirs = trio.testing.memory_stream_pair()
    raw = Raw(ours)
    raw.release, raw.cancelled = trio.Event(), []

    @server.tool
    async def echo(text: str, times: int = 1) -> str:
        return text * times

    @server.tool
    async def wait(label: str) -> str:
        try:
            await raw.release.wait()
        except trio.Cancelled:
            raw.cancelled.append(label)
            raise
        return label

    @server.tool
    async def file_name() -> str:
        return b"caf\xe9".decode(errors="surrogateescape")

    @server.tool
    async def measure() -> dict[str, list[float]]:
        return {"speeds": [1.0, math.nan]}

    @server.tool
    async def params(ctx: trio_mcp.Context, value: None = None) -> dict:
        return ctx.params

    @server.tool
    async def sample(ctx: trio_mcp.Context) -> dict:
        return (await ctx.sample("Hello")).content

    async with trio.open_nursery() as nursery, ours:
        nursery.start_soon(trio_mcp.serve_stream, server, theirs)
        if era == "modern":
            raw.meta = META
        else:
            version = "2025-11-25" if era == "legacy" else era
            hello = {"protocolVersion": version, "capabilities": {"sampling": {}}}
            await raw.ask(raw.request(-1, "initialize", clientInfo=INFO, **hello))
        yield raw
        await trio.testing.wait_all_tasks_blocked()
        assert text(await raw.ask(raw.call("last", "echo", text="alive"))) == "alive"


def text(response):
    return response["result"]["content"][0]["text"]


@pytest.mark.parametrize("victim", IDS, ids=repr)
async def test_each_id_in_flight_is_echoed_exactly_and_can_be_cancelled(era, victim):
    async with our_server(era) as raw:
        await raw.send(*(raw.call(id, "wait", label=repr(id)) for id in IDS))
        await trio.testing.wait_all_tasks_blocked()
        await raw.send(cancel(victim))
        await trio.testing.wait_all_tasks_blocked()
        raw.release.set()
        responses = [await raw.receive() for _ in IDS[1:]]
        assert raw.cancelled == [repr(victim)]
        assert {text(r): repr(r["id"]) for r in responses} == {
            repr(id): repr(id) for id in IDS if id != victim
        }


@pytest.mark.parametrize("name", REFUSED)
async def test_a_bad_line_gets_its_error_and_harms_no_other_call(era, name):
    line, code, id, cause = REFUSED[name]
    async with our_server(era) as raw:
        await raw.send(raw.call(1, "wait", label="kept"))
        response = await raw.ask(line)
        assert (response["error"]["code"], response.get("id")) == (code, id)
        assert cause in response["error"]["message"]
        raw.release.set()
        assert text(await raw.receive()) == "kept"


async def test_params_and_arguments_must_be_objects(era):
    async with our_server(era) as raw:
        for request in (
            raw.request(3, "tools/call", name="echo", arguments=7),
            *({**raw.request(3, m), "params": p} for m in ("ping", "tools/call") for p in ([], 7)),
        ):
            response = await raw.ask(request)
            assert (response["id"], response["error"]["code"]) == (3, -32602)
            assert "object" in response["error"]["message"]


async def test_what_json_cannot_hold_is_replaced_or_named(era):
    async with our_server(era) as raw:
        assert text(await raw.ask(raw.call(1, "echo", text="a\ud83d"))) == "a\ufffd"
        assert text(await raw.ask(raw.call(2, "file_name"))) == "caf\ufffd"
        response = await raw.ask(raw.call(3, "measure"))
        assert response["result"]["isError"]
        assert "speeds[1]" in text(response)


async def test_nulls_unknown_fields_and_whole_floats_are_accepted(era):
    async with our_server(era) as raw:
        assert text(await raw.ask(raw.call(2.0, "echo", text="a", times=2.0))) == "aa"
        listing = await raw.ask(raw.request(1, "tools/list", cursor=None, novel=1))
        assert None not in listing["result"].values()
        meta = {"progressToken": None, "x": {"y": None}}
        request = raw.request(2, "tools/call", name="params", arguments={"value": None}, _meta=meta)
        response = await raw.ask({**request, "novel": 1})
        assert response["result"]["structuredContent"] == request["params"]


async def test_a_tool_sees_an_unknown_block_whole():
    async with our_server("legacy") as raw:
        question = await raw.ask(raw.call(1, "sample"))
        block = {"type": "video", "frames": [1]}
        result = {"role": "assistant", "model": "m", "content": block}
        response = await raw.ask({"jsonrpc": "2.0", "id": question["id"], "result": result})
        assert response["result"]["structuredContent"] == block


async def test_huge_input_gets_a_small_error(era):
    huge = "x" * 100_000
    async with our_server(era) as raw:
        for request in (
            {**raw.request(1, "ping"), "jsonrpc": huge},
            raw.request(1, huge),
            raw.call(1, huge),
            raw.call(1, "echo", **{huge: 1}),
            raw.call(1, "echo", text="", times=huge),
            raw.request(1, "tools/list", cursor=huge),
            raw.request(1, "logging/setLevel", level=huge),
            raw.request(1, "tools/list", _meta={"io.modelcontextprotocol/logLevel": huge}),
        ):
            response = await raw.ask(request)
            assert "error" in response or response["result"]["isError"]
            assert len(json.dumps(response)) < 1000


async def test_a_batch_is_served_on_the_one_revision_that_has_them():
    async with our_server("2025-03-26") as raw:
        waiting = raw.call(3, "wait", label="")
        batch = [raw.call(1, "echo", text="a"), 7, waiting, cancel(3), raw.request("2", "ping")]
        responses = {response.get("id"): response for response in await raw.ask(batch)}
        assert responses.keys() == {1, None, "2"}
        assert (text(responses[1]), responses[None]["error"]["code"]) == ("a", -32600)
        assert (await raw.ask([]))["error"]["code"] == -32600
        await raw.send([cancel(9)])


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-06-18", "2025-11-25", "modern"])
async def test_a_batch_is_refused_on_the_others(revision):
    async with our_server(revision) as raw:
        assert "batch" in (await raw.ask([raw.call(1, "echo", text="a")]))["error"]["message"]


@asynccontextmanager
async def our_client(era, *replies):
    """Each request is answered with the next reply, in which `ID` stands for the request's id.

    On the way out, checks that the client still works.
    """
    ours, theirs = trio.testing.memory_stream_pair()
    raw = Raw(theirs)
    raw.requests = []
    version = {"modern": spec.MODERN, "legacy": "2025-11-25"}.get(era, era)
    hello = {"capabilities": {"tools": {}}, "serverInfo": INFO}
    hello |= {"protocolVersion": version, "supportedVersions": [version]}

    async def serve():
        for reply in (answer(hello), *replies, answer({"content": []})):
            while not {"id", "method"} <= (request := await raw.receive()).keys():
                pass
            raw.requests.append(request)
            await raw.send(reply.replace(b"ID", json.dumps(request["id"]).encode()))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(serve)
        async with trio_mcp.connect(ours, era=era, idle_timeout=0.5) as client:
            yield client, raw.requests
            assert (await client.call_tool("last")).content == []


def answer(result):
    payload = result if isinstance(result, bytes) else json.dumps(result).encode()
    return b'{"jsonrpc":"2.0","id":ID,"result":%b}' % payload


UNREADABLE = {
    "UTF-8": answer(b'{"content":[{"type":"text","text":"\xc3\x28"}]}'),
    "nested too deeply": answer(b'{"content":[],"structuredContent":%b}' % DEEP),
    "malformed": answer(b'{"content":[],"structuredContent":NaN}'),
    "truncated": answer({"content": []})[:-3],
    "Expected `array`": answer({"content": 7}),
    "Expected `object`": answer(None),
    "Expected `int`": b'{"jsonrpc":"2.0","id":ID,"error":{"code":"x","message":""}}',
    "jsonrpc": b'{"id":ID,"result":{"content":[]}}',
    "needs a `method`": b'{"jsonrpc":"2.0","id":ID}',
}


@pytest.mark.parametrize("cause", UNREADABLE)
async def test_an_unreadable_answer_fails_its_call_alone(era, cause):
    async with our_client(era, UNREADABLE[cause]) as (client, _):
        with pytest.raises(trio_mcp.ProtocolError, match=cause):
            await client.call_tool("t")


@pytest.mark.parametrize("name", REFUSED)
async def test_a_bad_line_before_the_answer_costs_the_client_nothing(era, name):
    async with our_client(era, REFUSED[name][0] + b"\n" + answer({"content": []})) as (client, _):
        assert (await client.call_tool("t")).content == []


async def test_the_client_reads_all_that_the_specification_allows(era):
    video = {"type": "video", "frames": [None]}
    link = {"type": "resource_link", "uri": "a:b", "name": "b", "size": 2.0, "title": None}
    content = [{"type": "text", "text": "a\ud83d"}, video, link]
    sent = {"content": content, "isError": None, "_meta": {"x": None}, "novel": 1}
    async with our_client(era, answer(sent).replace(b"ID", b"ID.0")) as (client, _):
        result = await client.call_tool("t")
    assert (result.text, result.is_error, result.meta) == ("a\ufffd", None, {"x": None})
    assert result.content[1:] == [video, types.ResourceLink("a:b", "b", size=2)]
    assert same(result.content[2].size, 2)


async def test_the_client_sends_only_what_json_can_hold(era):
    async with our_client(era, answer({"content": []})) as (client, requests):
        with pytest.raises(trio_mcp.EncodeError, match=r"arguments.a\[0\]"):
            await client.call_tool("t", {"a": [math.inf]})
        await client.call_tool("t", {"name": "caf\udce9", "none": None})
    assert requests[1]["params"]["arguments"] == {"name": "caf\ufffd", "none": None}
    assert None not in requests[1]["params"].values()


async def test_the_client_reads_a_batch_on_the_one_revision_that_has_them():
    progress = {"progressToken": "ID", "progress": 1}
    note = json.dumps({"jsonrpc": "2.0", "method": "notifications/progress", "params": progress})
    batch = b"[%b,%b]" % (note.encode().replace(b'"ID"', b"ID"), answer({"content": []}))
    seen = []
    async with our_client("2025-03-26", batch) as (client, _):
        await client.call_tool("t", on_progress=lambda *report: seen.append(report))
    assert seen == [(1, None, None)]
