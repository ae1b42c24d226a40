"""An ordinary server on whichever Python SDK is installed: python python_server.py [--port N]"""

import sys

import anyio

try:
    from fastmcp import Context
    from fastmcp import FastMCP as Server
except ImportError:
    try:
        from mcp.server.mcpserver import Context
        from mcp.server.mcpserver import MCPServer as Server
    except ImportError:
        from mcp.server.fastmcp import Context
        from mcp.server.fastmcp import FastMCP as Server

server = Server("ordinary")


@server.tool()
async def echo(text: str) -> str:
    return text


@server.tool()
async def multiply(x: float, y: float) -> float:
    return x * y


@server.tool()
async def work(seconds: float, ctx: Context) -> str:
    for step in range(1, 5):
        await anyio.sleep(max(seconds, 0) / 4)
        await ctx.report_progress(step, 4)
    return "done"


@server.resource("note://{name}")
def note(name: str) -> str:
    return f"The note {name}"


@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}"


if "--port" in sys.argv:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[-1]))
else:
    server.run()
