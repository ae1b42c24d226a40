"""Each client tours each server, and all of them must see the same."""

import json
from contextlib import ExitStack

import pytest
import trio

import trio_mcp
from tests import peers
from tests.interop.host import connect

VERSIONS = {"auto": "2026-07-28", "modern": "2026-07-28", "legacy": "2025-11-25"}
AWKWARD_TEXT = "h\u00e9\n\u2028\U0001f600"
TOOLS = ["add", "count", "echo", "fail", "greet", "grow", "hang", "hang_stopped", "roots", "sample"]
SEEN = {
    "tools": TOOLS,
    "add": {"result": 42},
    "echo": AWKWARD_TEXT,
    "fail": True,
    "progress": [[1, 3], [2, 3], [3, 3]],
    "cancel": "stopped",
    "elicit": "Hello, Ada",
    "sample": "cba",
    "roots": "file:///project",
    "resources": ["note://welcome"],
    "templates": ["shout://{word}"],
    "read": ["Welcome", "HEY"],
    "prompts": ["review"],
    "prompt": "Review x",
    "change": True,
}


@pytest.fixture(params=["stdio", "http"])
def start(request):
    """Turn a server into the words of a target: its command, or the URL that it serves."""
    with ExitStack() as stack:

        def start(server):
            command = server("--tour")
            if request.param == "stdio":
                return command
            url, _ = stack.enter_context(peers.serving(command))
            return [url]

        yield start


async def tour(client):
    async def text(name, **arguments):
        return (await client.call_tool(name, arguments)).text

    async def read(uri):
        return (await client.read_resource(uri)).contents[0].text

    async def tool_names():
        return sorted(tool.name for tool in await client.list_tools())

    async def fail():
        with pytest.raises(trio_mcp.ToolError) as raised:
            await text("fail")
        return "It went wrong." in str(raised.value)

    async def progress():
        seen = []
        await client.call_tool("count", {"steps": 3}, on_progress=lambda *r: seen.append([*r[:2]]))
        return seen

    async def cancel():
        with trio.CancelScope() as scope:
            await client.call_tool("hang", on_progress=lambda *_: scope.cancel())
        return await text("hang_stopped")

    async def grow():
        if not client.capabilities.tools.list_changed:
            return "not offered"
        async with client.listen(tools=True) as changes:
            await text("grow")
            assert (await anext(changes)).kind == "tools"
        return "grown" in await tool_names()

    return {
        "version": client.protocol_version,
        "tools": await tool_names(),
        "add": (await client.call_tool("add", {"a": 20, "b": 22})).structured_content,
        "echo": await text("echo", text=AWKWARD_TEXT),
        "fail": await fail(),
        "progress": await progress(),
        "cancel": await cancel(),
        "elicit": await text("greet"),
        "sample": await text("sample", text="abc"),
        "roots": await text("roots"),
        "resources": [each.uri for each in await client.list_resources()],
        "templates": [each.uri_template for each in await client.list_resource_templates()],
        "read": [await read("note://welcome"), await read("shout://hey")],
        "prompts": [each.name for each in await client.list_prompts()],
        "prompt": (await client.get_prompt("review", {"code": "x"})).messages[0].content.text,
        "change": await grow(),
    }


@pytest.mark.parametrize("era", VERSIONS)
@pytest.mark.parametrize("server", [peers.mcp_server, peers.ts_server])
async def test_our_client_uses_an_official_server(server, era, start):
    expected = SEEN | {"version": VERSIONS[era]}
    if (server, era) == (peers.mcp_server, "legacy"):
        expected["change"] = "not offered"
    async with connect(start(server), era=era) as client:
        assert await tour(client) == expected


@pytest.mark.parametrize("era", VERSIONS)
@pytest.mark.parametrize("client", [peers.mcp_client, peers.ts_client])
async def test_an_official_client_uses_our_server(client, era, start):
    with trio.fail_after(60):
        ran = await trio.run_process(client(era, *start(peers.trio_server)), capture_stdout=True)
    assert json.loads(ran.stdout) == SEEN | {"version": VERSIONS[era]}
