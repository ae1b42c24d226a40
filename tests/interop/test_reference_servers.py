"""Our client with the MCP project's reference servers, over stdio."""

import json

import pytest
import trio

import trio_mcp
from tests import peers
from tests.interop.host import connect
from trio_mcp import types

# The npm servers know only the handshake, so "auto" has to fall back to it.
with_handshake = pytest.mark.parametrize("era", ["auto", "2024-11-05", "2025-03-26", "2025-06-18"])


@with_handshake
async def test_everything_tools(era):
    async with connect(peers.everything_server(), era=era) as client:
        assert client.protocol_version == ("2025-11-25" if era == "auto" else era)
        tools = {tool.name: tool for tool in await client.list_tools()}
        assert tools["get-sum"].input_schema["required"] == ["a", "b"]
        assert "42" in (await client.call_tool("get-sum", {"a": 20, "b": 22})).text

        weather = await client.call_tool("get-structured-content", {"location": "Chicago"})
        assert weather.structured_content == json.loads(weather.text)

        _, image, _ = (await client.call_tool("get-tiny-image")).content
        assert image.to_bytes().startswith(b"\x89PNG")

        _, link = (await client.call_tool("get-resource-links", {"count": 1})).content
        assert (await client.read_resource(link.uri)).contents[0].uri == link.uri

        with pytest.raises(trio_mcp.ToolError, match="validation"):
            await client.call_tool("get-sum", {"a": "twenty"})


async def test_everything_resources_prompts_and_completion():
    async with connect(peers.everything_server()) as client:
        document = (await client.list_resources())[0]
        assert (await client.read_resource(document.uri)).contents[0].text.startswith("#")

        templates = [each.uri_template for each in await client.list_resource_templates()]
        assert "demo://resource/dynamic/blob/{resourceId}" in templates
        [blob] = (await client.read_resource("demo://resource/dynamic/blob/7")).contents
        assert blob.to_bytes().startswith(b"Resource 7")

        assert "args-prompt" in [prompt.name for prompt in await client.list_prompts()]
        [message] = (await client.get_prompt("args-prompt", {"city": "Oslo"})).messages
        assert "Oslo" in message.content.text

        suggested = await client.complete("completable-prompt", "department", "E")
        assert suggested.values == ["Engineering"]


async def test_everything_asks_the_client():
    async with connect(peers.everything_server()) as client:
        form = (await client.call_tool("trigger-elicitation-request")).text
        assert "Name: Ada" in form
        assert '"integer": 42' in form  # A default of the form, which the client filled in.

        visit = await client.call_tool("trigger-url-elicitation", {"url": "http://127.0.0.1/form"})
        assert "completed" in visit.text

        assert "cba" in (await client.call_tool("trigger-sampling-request", {"prompt": "abc"})).text
        assert "file:///project" in (await client.call_tool("get-roots-list")).text


async def test_everything_reports_progress_and_outlives_a_cancelled_call():
    tool, steps = "trigger-long-running-operation", []
    async with connect(peers.everything_server()) as client:
        with trio.CancelScope() as scope:
            long = {"duration": 1, "steps": 200}
            await client.call_tool(tool, long, on_progress=lambda *_: scope.cancel())
        assert scope.cancelled_caught

        # This server goes on reporting for the cancelled call; none of that may show up here.
        short = {"duration": 0.03, "steps": 3}
        await client.call_tool(tool, short, on_progress=lambda *report: steps.append(report[:2]))
        assert steps == [(1, 3), (2, 3), (3, 3)]


async def test_everything_announces_changes_and_logs():
    uri = "demo://resource/dynamic/text/1"
    send_log, logs = trio.open_memory_channel(100)
    async with (
        connect(peers.everything_server(), on_log=send_log.send_nowait) as client,
        client.listen(uris=[uri]) as changes,
    ):
        assert uri in (await logs.receive()).data
        await client.call_tool("toggle-subscriber-updates")
        assert await anext(changes) == trio_mcp.Change("resource", uri)
        await client.call_tool("toggle-subscriber-updates")


@with_handshake
async def test_filesystem(era, tmp_path):
    folder, text = tmp_path / "allowed", "gr\u00fc\u00df\n" * 100_000
    folder.mkdir()
    (tmp_path / "outside.txt").write_text("secret")
    (folder / "dot.png").write_bytes(bytes(range(256)))

    async def call(tool, path, **arguments):
        return await client.call_tool(tool, {"path": str(path), **arguments})

    async with connect(peers.filesystem_server(folder), era=era, root=folder.as_uri()) as client:
        tools = {tool.name: tool for tool in await client.list_tools()}
        assert tools["write_file"].annotations.destructive_hint

        await call("write_file", folder / "note.txt", content=text)
        assert (folder / "note.txt").read_text("utf-8") == text
        assert (await call("read_text_file", folder / "note.txt")).text == text

        image = types.ImageContent.from_bytes(bytes(range(256)), "image/png")
        assert (await call("read_media_file", folder / "dot.png")).content == [image]

        with pytest.raises(trio_mcp.ToolError, match="Access denied"):
            await call("read_text_file", tmp_path / "outside.txt")
        with pytest.raises(trio_mcp.CapabilityError, match="prompts"):
            await client.list_prompts()


@pytest.mark.parametrize("era", ["auto", "modern", "legacy"])
async def test_time(era):
    async with connect(peers.time_server(), era=era) as client:
        assert client.era == ("legacy" if era == "legacy" else "modern")
        names = {tool.name for tool in await client.list_tools()}
        assert names == {"get_current_time", "convert_time"}

        noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
        converted = json.loads((await client.call_tool("convert_time", noon)).text)
        assert converted["target"]["datetime"].endswith("T21:00:00+09:00")

        with pytest.raises(trio_mcp.ToolError, match="Mars"):
            await client.call_tool("get_current_time", {"timezone": "Mars/Olympus"})
