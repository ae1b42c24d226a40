"""A server for the tests of the pool, the proxy and the command. It never calls `run`."""

import os
import signal
import sys
from typing import Any, Literal

import msgspec
import trio

from trio_mcp import Context, Server, ToolError, types

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m[bold]x[/nothing]\rover\u202e"
server = Server("fixture", "1.2", instructions="Use with care.")
stopped = trio.Event()


@server.tool
async def pid() -> int:
    return os.getpid()


@server.tool
async def die() -> str:
    print("FatalError: out of cheese", file=sys.stderr, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


@server.tool
async def hang(ctx: Context, asks: bool = False) -> str:
    """Reports its process id as progress."""
    try:
        await ctx.progress(1, None, str(os.getpid()))
        if asks:
            await ctx.elicit("Well?", bool)
        await trio.sleep_forever()
    finally:
        stopped.set()


@server.tool
async def hang_stopped() -> None:
    await stopped.wait()


@server.tool
async def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool
async def header(name: str, ctx: Context) -> str:
    return ctx.headers.get(name, "absent")


@server.tool
async def kinds(
    text: str = "",
    number: float = 0,
    flag: bool = False,
    ids: list[int] | None = None,
    tags: list[str] | None = None,
    point: dict[str, int] | None = None,
    anything: Any = None,
    ctx: Context = None,
) -> dict:
    return ctx.params["arguments"]


class Order(msgspec.Struct):
    size: Literal["small", "large"]
    count: int
    gift: bool = False


@server.tool
async def order(ctx: Context) -> str:
    return repr(await ctx.elicit("What will it be?", Order))


@server.tool(destructive=True)
async def purge() -> str:
    return "purged"


@server.tool(description=HOSTILE)
async def hostile(ctx: Context, fails: bool = False) -> str:
    print(HOSTILE, file=sys.stderr)
    await ctx.progress(1, 2, HOSTILE)
    await ctx.log("warning", HOSTILE)
    await ctx.elicit(HOSTILE, str)
    if fails:
        raise ToolError(HOSTILE)
    return HOSTILE


@server.tool
async def picture() -> list[types.ContentBlock]:
    return [types.TextContent("A dot"), types.ImageContent.from_bytes(b"\x89\x00\x1b", "image/png")]


@server.tool(task=True)
async def job(ctx: Context) -> str:
    return f"Done for {await ctx.elicit('For whom?', str)}"


@server.tool(
    input_schema={
        "type": "object",
        "properties": {"region": {"type": "string", "x-mcp-header": "Region"}},
    }
)
async def routed(region: str, ctx: Context) -> str:
    return ctx.headers["mcp-param-region"]


@server.tool
async def touch() -> None:
    server.resource_updated("note://a")


@server.tool
async def grow() -> None:
    server.tool(pid, name="grown")


@server.resource("note://a")
async def note() -> str:
    return "first\r\nsecond"


@server.resource("shout://{word}")
async def shout(word: str) -> str:
    return word.upper()


@server.prompt
async def review(code: str) -> str:
    return f"Review {code}"
