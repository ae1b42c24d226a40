"""One worker: `worker.py PORT REDIS_URL JOURNAL [WORKERS]`. Its journal shows what ran."""

import os
import sys
from pathlib import Path

import trio

import trio_mcp
from trio_mcp import Context

server = trio_mcp.Server("cluster")


def note(entry):
    with Path(sys.argv[3]).open("a") as journal:
        print(entry, file=journal)


@server.tool
async def pid() -> int:
    return os.getpid()


@server.tool
async def record(entry: str) -> str:
    note(entry)
    return entry


@server.tool
async def filler(size: int) -> str:
    return "é" * size


async def confirm(entry: str, ctx: Context) -> str:
    note(entry)
    try:
        answers = [await ctx.elicit(str(os.getpid()), int) for _ in range(3)]
    except trio.Cancelled:
        note(f"{entry} cancelled")
        raise
    await ctx.progress(1)
    return str(sum(answers))


async def hang(entry: str, ctx: Context) -> str:
    note(entry)
    try:
        await ctx.progress(1, None, str(os.getpid()))
        await trio.sleep_forever()
    finally:
        note(f"{entry} cancelled")


@server.tool
async def touch(uri: str) -> None:
    server.resource_updated(uri)


server.tool(confirm)
server.tool(confirm, name="confirm_rerun", rerun=True)
server.tool(confirm, name="confirm_task", task=True)
server.tool(hang)
server.tool(hang, name="hang_task", task=True)
server.tool(pid, name="pid_task", task=True)
server.resource("doc://{name}", name="doc")(lambda name: name)

if __name__ == "__main__":
    server.store = trio_mcp.RedisStore(sys.argv[2])
    server.run(port=int(sys.argv[1]), workers=int(sys.argv[4]) if sys.argv[4:] else 1)
