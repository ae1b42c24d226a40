"""A server on the official Python SDK. Its flags are described in __init__.py."""

import importlib.util
import sys
from typing import Annotated

import anyio
import mcp_types as types
from mcp.server.mcpserver import Context, Elicit, ListRoots, MCPServer, Resolve, Sample
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("peer", version="1.0", log_level="WARNING")


@server.tool()
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(structured_output=False)
async def echo(text: str) -> str:
    """Return the text."""
    return text


@server.tool(structured_output=False)
async def count(steps: int, ctx: Context) -> str:
    """Report each step as progress."""
    for step in range(1, steps + 1):
        await ctx.report_progress(step, steps)
    return "done"


class Person(BaseModel):
    name: str


async def ask_name():
    return Elicit("Who are you?", Person)


async def ask_model(text: str):
    message = types.SamplingMessage(role="user", content=types.TextContent(type="text", text=text))
    return Sample([message], max_tokens=50)


async def ask_roots():
    return ListRoots()


def add_tour():
    tool = server.tool(structured_output=False)
    stopped = anyio.Event()

    @tool
    async def fail() -> str:
        raise ToolError("It went wrong.")

    @tool
    async def hang(ctx: Context) -> str:
        try:
            await ctx.report_progress(0)
            await anyio.sleep_forever()
        finally:
            stopped.set()

    @tool
    async def hang_stopped() -> str:
        await stopped.wait()
        return "stopped"

    @tool
    async def greet(person: Annotated[Person, Resolve(ask_name)]) -> str:
        return f"Hello, {person.name}"

    @tool
    async def sample(text: str, reply: Annotated[types.CreateMessageResult, Resolve(ask_model)]):
        return reply.content.text

    @tool
    async def roots(listed: Annotated[types.ListRootsResult, Resolve(ask_roots)]) -> str:
        return " ".join(str(root.uri) for root in listed.roots)

    @tool
    async def grow(ctx: Context) -> str:
        server.add_tool(echo, name="grown")
        await ctx.notify_tools_changed()
        return "grown"

    @server.resource("note://welcome")
    async def welcome() -> str:
        return "Welcome"

    @server.resource("shout://{word}")
    async def shout(word: str) -> str:
        return word.upper()

    @server.prompt()
    async def review(code: str) -> str:
        return f"Review {code}"


def main():
    flags = sys.argv[1:]
    if "--tour" in flags:
        add_tour()
    if "--port" in flags:
        import uvicorn

        app = server.streamable_http_app(
            json_response="--json" in flags, max_request_body_size=2**26
        )
        port = int(flags[flags.index("--port") + 1])
        uvicorn.run(app, port=port, log_level="warning", access_log=False)
    else:
        uvloop = importlib.util.find_spec("uvloop") is not None
        anyio.run(server.run_stdio_async, backend_options={"use_uvloop": uvloop})


if __name__ == "__main__":
    main()
