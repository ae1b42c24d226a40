"""A client on the official Python SDK: mcp_client.py ERA TARGET... (see __init__.py)."""

import json
import sys

import anyio
import mcp_types as types
from mcp import Client, StdioServerParameters

MODERN = "2026-07-28"


async def on_elicit(context, params):
    return types.ElicitResult(action="accept", content={"name": "Ada"})


async def on_sample(context, params):
    text = params.messages[0].content.text[::-1]
    content = types.TextContent(type="text", text=text)
    return types.CreateMessageResult(role="assistant", content=content, model="mirror")


async def on_roots(context):
    return types.ListRootsResult(roots=[types.Root(uri="file:///project")])


def connect(era, target, **options):
    first, *rest = target
    server = StdioServerParameters(command=first, args=rest) if rest else first
    return Client(server, mode=MODERN if era == "modern" else era, **options)


async def tour(era, target):
    changed, counted = anyio.Event(), anyio.Event()
    progress = []

    async def on_message(message):
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    async def on_progress(step, total, message):
        progress.append([step, total])
        if step == total:
            counted.set()

    async def text(name, **arguments):
        return (await client.call_tool(name, arguments)).content[0].text

    async def read(uri):
        return (await client.read_resource(uri)).contents[0].text

    async def tool_names():
        return sorted(tool.name for tool in (await client.list_tools(cache_mode="refresh")).tools)

    async def cancel():
        async def stop(*_):
            scope.cancel()

        with anyio.CancelScope() as scope:
            await client.call_tool("hang", {}, progress_callback=stop)
        return await text("hang_stopped")

    async def grow():
        if client.protocol_version == MODERN:
            async with client.listen(tools_list_changed=True) as changes:
                await text("grow")
                await anext(changes)
        else:
            await text("grow")
            await changed.wait()
        return "grown" in await tool_names()

    async with connect(
        era,
        target,
        elicitation_callback=on_elicit,
        sampling_callback=on_sample,
        list_roots_callback=on_roots,
        message_handler=on_message,
    ) as client:
        tools = await tool_names()
        await client.call_tool("count", {"steps": 3}, progress_callback=on_progress)
        await counted.wait()
        failure = await client.call_tool("fail", {})
        templates = (await client.list_resource_templates()).resource_templates
        return {
            "version": client.protocol_version,
            "tools": tools,
            "add": (await client.call_tool("add", {"a": 20, "b": 22})).structured_content,
            "echo": await text("echo", text="h\u00e9\n\u2028\U0001f600"),
            "fail": failure.is_error and "It went wrong." in failure.content[0].text,
            "progress": sorted(progress),  # This SDK runs each callback in a task of its own.
            "cancel": await cancel(),
            "elicit": await text("greet"),
            "sample": await text("sample", text="abc"),
            "roots": await text("roots"),
            "resources": [str(each.uri) for each in (await client.list_resources()).resources],
            "templates": [each.uri_template for each in templates],
            "read": [await read("note://welcome"), await read("shout://hey")],
            "prompts": [each.name for each in (await client.list_prompts()).prompts],
            "prompt": (await client.get_prompt("review", {"code": "x"})).messages[0].content.text,
            "change": await grow(),
        }


if __name__ == "__main__":
    print(json.dumps(anyio.run(tour, sys.argv[1], sys.argv[2:])))
