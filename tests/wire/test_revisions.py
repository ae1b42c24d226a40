"""Whatever the user's code does, what goes on the wire is valid for the negotiated revision."""

import json
from contextlib import asynccontextmanager
from typing import Literal

import msgspec
import pytest
import trio

import trio_mcp
from tests import spec
from trio_mcp import Context, codec, testing, types

TEXT = types.TextContent("text", types.Annotations(["user"], 0.5))
IMAGE = types.ImageContent.from_bytes(b"image", "image/png")
AUDIO = types.AudioContent.from_bytes(b"audio", "audio/wav")
LINK = types.ResourceLink("note://linked", "linked")
VIDEO = types.UnknownContent(type="video", frames=[1, 2])
BLOCKS = [
    *(TEXT, IMAGE, AUDIO, LINK, VIDEO),
    types.EmbeddedResource(types.ResourceContents("note://a", "words")),
    types.EmbeddedResource(types.ResourceContents("note://b", blob="AA==")),
]
OBJECT = {"type": "object"}
SAMPLED = {
    "text": TEXT,
    "several": [TEXT, TEXT],
    "mixed": [TEXT, IMAGE],
    "audio": AUDIO,
    "video": VIDEO,
    "use": types.ToolUseContent("1", "add", {}),
    "result": types.ToolResultContent("1", BLOCKS, [1]),
}


class Point(msgspec.Struct):
    x: int


class Form(msgspec.Struct):
    name: str
    size: Literal["s", "l"] = "s"
    age: int | None = None
    agreed: bool = False


STRUCTURED = {"list": [1], "text": "a", "null": None, "false": False, "struct": Point(1)}


def make_server():
    server = trio_mcp.Server("tour", title="Tour", instructions="Look.", page_size=3, cache_ttl=1)
    icons = [types.Icon("data:,", "image/png", ["any"], "dark")]

    @server.tool(read_only=True, title="Blocks", icons=icons)
    async def blocks():
        return BLOCKS

    @server.tool(input_schema={**OBJECT, "properties": {"kind": True, "never": False}})
    async def structured(kind):
        return types.CallToolResult([], STRUCTURED[kind])

    @server.tool(output_schema={"type": "array"})
    async def numbers():
        return [1, 2]

    @server.tool
    async def chatter(ctx: Context) -> list[int]:
        await ctx.progress(0.5, 1, "half")
        await ctx.log("error", {"a": None}, "tour")
        return [1]

    @server.tool
    async def fail(how: str):
        raise {
            "tool": trio_mcp.ToolError("No."),
            "rpc": trio_mcp.RPCError(-1, "No.", {"a": 1}),
            "bug": RuntimeError(),
        }[how]

    @server.tool
    async def hang(ctx: Context):
        await ctx.progress(1)
        await trio.sleep_forever()

    @server.tool
    async def sample(ctx: Context, asked: str, answered: str) -> str:
        messages = [types.SamplingMessage("user", SAMPLED[asked])]
        return (await ctx.sample(messages, system_prompt=answered)).model

    async def ask(ctx: Context, what: str) -> str:
        question = {
            "form": trio_mcp.Elicit("Who?", Form),
            "choices": trio_mcp.Elicit("Which?", list[Literal["a", "b"]]),
            "url": trio_mcp.ElicitURL("Go.", "https://example.com/"),
            "roots": trio_mcp.Roots(),
        }[what]
        return str(bool((await ctx.ask(question))[0]))

    server.tool(ask)
    server.tool(ask, name="ask_again", rerun=True)
    server.tool(ask, name="ask_in_task", task=True)

    @server.prompt(title="All")
    async def everything(topic: str = ""):
        return BLOCKS

    @server.resource("note://fixed", icons=icons)
    async def fixed() -> bytes:
        return b"\0"

    @server.resource("note://{name}", cache_ttl=2)
    async def note(name: str) -> str:
        return name

    @server.completion
    async def complete(params):
        return range(200)

    return server


def on_elicit(params):
    if params.mode == "url":
        return True
    return {"name": "Ada", "age": None} if params.message == "Who?" else {"value": ["a"]}


def on_sample(params):
    return types.CreateMessageResult("assistant", SAMPLED[params.system_prompt], "model")


@pytest.fixture(params=spec.REVISIONS)
def revision(request):
    return request.param


@pytest.fixture
def judged(revision, transport):
    """Connects, and on the way out holds all the traffic against the revision's schema."""
    spec.folder()

    @asynccontextmanager
    async def connect(server):
        wire = testing.Recorder()
        async with testing.connect(
            server,
            era=revision,
            transport=transport,
            on_wire=wire,
            on_elicit=on_elicit,
            on_sample=on_sample,
            on_log=lambda _: None,
            roots=["file:///a"],
        ) as client:
            assert client.protocol_version == revision
            yield client, wire
        assert len(wire.sent) > 1
        spec.check_traffic(revision, wire.sent, wire.received)

    return connect


def assert_no_block_is_lost(revision, blocks):
    expected = list(BLOCKS)
    expected[4] = types.TextContent('{"type":"video","frames":[1,2]}')
    if revision < "2025-06-18":
        expected[3] = types.TextContent(codec.encode(LINK).decode())
    if revision < "2025-03-26":
        clip = types.ResourceContents("audio:clip", None, AUDIO.data, AUDIO.mime_type)
        expected[2] = types.EmbeddedResource(clip)
    assert blocks == expected


async def test_tools_prompts_and_resources(judged, revision):
    async with judged(make_server()) as (client, _):
        assert len(await client.list_tools()) == 10
        assert_no_block_is_lost(revision, (await client.call_tool("blocks")).content)
        (prompt,) = await client.list_prompts()
        messages = (await client.get_prompt(prompt.name, {"topic": "a"})).messages
        assert_no_block_is_lost(revision, [message.content for message in messages])
        for kind, value in STRUCTURED.items():
            if kind == "struct":
                value = {"x": 1}
            elif value is not None and revision != spec.MODERN:
                value = {"result": value}
            assert (
                await client.call_tool("structured", {"kind": kind})
            ).structured_content == value
        assert (await client.call_tool("numbers")).text == "[1,2]"
        (fixed,) = await client.list_resources()
        assert (await client.read_resource(fixed.uri)).contents[0].to_bytes() == b"\0"
        assert (await client.read_resource("note://a")).text == "a"
        (template,) = await client.list_resource_templates()
        assert (await client.complete(template, "name", context={"a": "b"})).has_more


async def test_plain_json_results_as_a_proxy_has_them(judged, revision):
    server = trio_mcp.Server("proxy", tools=trio_mcp.Toolbox())
    tool = {"name": "t", "inputSchema": {**OBJECT, "properties": {"a": True}}, "novel": 1}

    @server.method("tools/list")
    async def tools():
        return {"tools": [{**tool, "outputSchema": {"not": {"type": "null"}}}]}

    @server.method("tools/call")
    async def call():
        return {"content": json.loads(codec.encode(BLOCKS)), "structuredContent": 1, "novel": 1}

    async with judged(server) as (client, _):
        assert (await client.request("tools/list"))["tools"][0]["novel"] == 1
        assert (await client.request("tools/call", {"name": "t"}))["novel"] == 1
        assert_no_block_is_lost(revision, (await client.call_tool("t")).content)


async def test_errors(judged):
    async with judged(make_server()) as (client, _):
        for arguments in ({"how": "tool"}, {"how": "bug"}, {}):
            assert (await client.call_tool("fail", arguments, check=False)).is_error
        for request in (
            lambda: client.call_tool("fail", {"how": "rpc"}),
            lambda: client.call_tool("missing"),
            lambda: client.get_prompt("missing"),
            lambda: client.read_resource("other://" + "x" * 10_000),
            lambda: client.request("no/such"),
        ):
            with pytest.raises(trio_mcp.RPCError) as caught:
                await request()
            assert len(f"{caught.value.message}{caught.value.data}") < 300


async def test_notifications(judged, revision, transport):
    async with judged(server := make_server()) as (client, wire):
        await client.call_tool("chatter", on_progress=lambda *_: None)
        with trio.CancelScope() as scope:
            await client.call_tool("hang", on_progress=lambda *_: scope.cancel())
        await client.set_roots(["file:///b"])
        await client.ping()
        lists = {"tools": True, "prompts": True, "resources": True}
        async with client.listen(**lists, uris=["note://a"]) as changes:
            for kind in lists:
                server.list_changed(kind)
            server.resource_updated("note://a")
            assert len({await anext(changes) for _ in range(4)}) == 4
        assert wire.find("notifications/message")
        assert wire.find("notifications/progress")


@pytest.mark.parametrize("tool", ["ask", "ask_again", "ask_in_task"])
async def test_questions(judged, revision, tool):
    since = {"roots": "", "form": "2025-06-18", "choices": "2025-11-25", "url": "2025-11-25"}
    async with judged(make_server()) as (client, wire):
        for what, first in since.items():
            if revision >= first:
                assert (await client.call_tool(tool, {"what": what})).text == "True"
            else:
                with pytest.raises(trio_mcp.CapabilityError):
                    await client.call_tool(tool, {"what": what})
        assert bool(wire.find("tasks/update")) == (tool == "ask_in_task" and client.era == "modern")


async def test_sampling(judged, revision):
    since = {"audio": "2025-03-26", "use": "2025-11-25", "result": "2025-11-25"}
    async with judged(make_server()) as (client, _):
        for kind in SAMPLED:
            for arguments, first in [
                ({"asked": kind, "answered": "text"}, since.get(kind, "")),
                (
                    {"asked": "text", "answered": kind},
                    {**since, "mixed": "2025-11-25"}.get(kind, ""),
                ),
            ]:
                if revision >= first:
                    assert (await client.call_tool("sample", arguments)).text == "model"
                else:
                    with pytest.raises((trio_mcp.CapabilityError, trio_mcp.ToolError)):
                        await client.call_tool("sample", arguments)
