"""Start a server as a subprocess, call it, and cancel a call, with the wire printed."""

import sys

import trio

import trio_mcp

server = trio_mcp.Server("quickstart", version="1.0")


@server.tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool
async def count(to: int, ctx: trio_mcp.Context) -> str:
    """Count slowly."""
    try:
        for n in range(1, to + 1):
            await ctx.progress(n, to)
            await trio.sleep(0.2)
    except trio.Cancelled:
        print("count was cancelled", file=sys.stderr)
        raise
    return "done"


def show_wire(direction: str, data: bytes) -> None:
    line = data.decode()
    print(
        "  ->" if direction == "sent" else "  <-", line if len(line) < 130 else line[:126] + " ..."
    )


def show_progress(progress: float, total: float | None, message: str | None) -> None:
    print(f"progress: {progress} of {total}")


async def main() -> None:
    target = trio_mcp.Stdio(
        sys.executable, [__file__, "serve"], stderr=lambda line: print("server:", line)
    )
    async with trio_mcp.connect(target, on_wire=show_wire) as client:
        result = await client.call_tool("add", {"a": 20, "b": 22})
        print("20 + 22 =", result.text)

        with trio.move_on_after(0.5) as scope:
            await client.call_tool("count", {"to": 100}, on_progress=show_progress)
        print("the scope fired:", scope.cancelled_caught)


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        server.run()
    else:
        trio.run(main)
