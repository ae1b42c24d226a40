"""The client that the official conformance suite runs: `python client.py URL`."""

import json
import os
import sys

import trio

import trio_mcp

SAMPLES = {"string": "text", "integer": 2, "number": 3, "boolean": True}


def sample(schema):
    """Values for the required fields. The library fills in those that have defaults."""
    fields = schema.get("properties", {})
    return {name: SAMPLES[fields[name]["type"]] for name in schema.get("required", ())}


async def list_tools(client, context):
    await client.list_tools()


async def use_everything(client, context):
    offered = client.capabilities
    for tool in await client.list_tools() if offered.tools is not None else ():
        await client.call_tool(tool.name, sample(tool.input_schema))
    for resource in await client.list_resources() if offered.resources is not None else ():
        await client.read_resource(resource.uri)
    for prompt in await client.list_prompts() if offered.prompts is not None else ():
        await client.get_prompt(prompt.name)


async def make_given_calls(client, context):
    await client.list_tools()
    for call in context["toolCalls"]:
        await client.call_tool(call["name"], call["arguments"])


async def echo_schema(client, context):
    tools = {tool.name: tool for tool in await client.list_tools()}
    schema = tools["json_schema_2020_12_tool"].input_schema
    await client.call_tool("json_schema_echo", {"schema": schema})


async def call_test_tool(client, context):
    await client.list_tools()
    await client.call_tool("test-tool", {})


STEPS = {
    "auth": call_test_tool,
    "http-custom-headers": make_given_calls,
    "json-schema-2020-12-preservation": echo_schema,
    "json-schema-ref-no-deref": list_tools,
}


async def main(url):
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    auth = None
    if scenario.startswith("auth/"):
        from auth import auth_for

        auth = auth_for(scenario, context, url)
    async with trio_mcp.connect(
        trio_mcp.HTTP(url, auth=auth),
        on_elicit=lambda params: sample(params.requested_schema),
        on_sample=lambda params: "text",
        roots=[],
    ) as client:
        await STEPS.get(scenario.partition("/")[0], use_everything)(client, context)


if __name__ == "__main__":
    trio.run(main, sys.argv[-1])
