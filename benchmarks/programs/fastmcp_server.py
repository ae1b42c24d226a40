"""The peers' three tools on FastMCP, with the flags of tests/peers/__init__.py."""

import sys

import uvloop
from fastmcp import Context, FastMCP

server = FastMCP("peer", version="1.0")


@server.tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(output_schema=None)
async def echo(text: str) -> str:
    """Return the text."""
    return text


@server.tool(output_schema=None)
async def count(steps: int, ctx: Context) -> str:
    """Report each step as progress."""
    for step in range(1, steps + 1):
        await ctx.report_progress(step, steps)
    return "done"


flags = sys.argv[1:]
if "--port" in flags:
    import uvicorn

    app = server.http_app(json_response="--json" in flags)
    port = int(flags[flags.index("--port") + 1])
    uvicorn.run(app, port=port, log_level="warning", access_log=False)
else:
    # The banner would also ask the package index for a newer release.
    uvloop.run(server.run_stdio_async(show_banner=False, log_level="WARNING"))
