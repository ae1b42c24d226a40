"""`server.py` serves stdio. `server.py net` serves HTTP and plain TCP, and prints where."""

import os
import sys
from functools import partial

import trio

import trio_mcp
from trio_mcp import Context

# Short lives for what is kept on purpose, so that it does not hide a leak.
server = trio_mcp.Server("soak", limits=trio_mcp.Limits(task_ttl=5, suspend_ttl=5))


@server.tool
async def add(a: int, b: int) -> int:
    return a + b


@server.tool
def echo(text: str) -> str:
    return text


@server.tool
async def count(steps: int, token: int, ctx: Context) -> int:
    for step in range(1, steps + 1):
        await ctx.progress(step, None, str(token))
    return token


@server.tool
async def ask(token: int, ctx: Context) -> int | None:
    return await ctx.elicit(str(token), int)


@server.tool
async def hang(ctx: Context) -> None:
    await ctx.progress(1)
    await trio.sleep_forever()


@server.tool
async def fail(token: int) -> None:
    raise trio_mcp.ToolError(str(token))


@server.tool
async def census() -> dict[str, int]:
    tasks = trio.lowlevel.current_statistics().tasks_living
    return {"pid": os.getpid(), "tasks": tasks}


@server.resource("doc://{token}")
async def doc(token: str) -> str:
    server.resource_updated(f"doc://{token}")
    return token


server.tool(add, name="add_task", task=True)
server.tool(hang, name="hang_task", task=True)


async def serve_network():
    async with server.running(), trio.open_nursery() as nursery:
        http = partial(trio_mcp.serve_http, server, max_replay_size=2**20)
        tcp = partial(trio.serve_tcp, partial(trio_mcp.serve_stream, server), 0, host="127.0.0.1")
        url, (listener,) = await nursery.start(http), await nursery.start(tcp)
        print(url, listener.socket.getsockname()[1], flush=True)
        await trio.sleep(3600)
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(serve_network) if sys.argv[1:] == ["net"] else server.run()
