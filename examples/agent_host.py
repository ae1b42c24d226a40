"""A small agent host: the servers of a config file as tools, with a person to approve.

    python examples/agent_host.py [CONFIG]

You play the model: type a tool's name and its arguments, such as

    time_get_current_time {"timezone": "Europe/Oslo"}

A real model takes the place of `next_call`. Give it `toolbox.instructions` as its system prompt
and `toolbox.for_anthropic()` or `toolbox.for_openai()` as its tools, and send it each result.
"""

import sys
from pathlib import Path

import trio

import trio_mcp


async def read_line(prompt: str) -> str | None:
    print(prompt, end="", flush=True)
    # Unbuffered, so that a thread left waiting here by Ctrl-C does not hold up the exit.
    async with await trio.open_file(0, "rb", buffering=0, closefd=False) as stdin:
        line = await trio.to_thread.run_sync(stdin.wrapped.readline, abandon_on_cancel=True)
    return line.decode().strip() if line else None


async def next_call() -> tuple[str, str] | None:
    if (line := await read_line("> ")) is None:
        return None
    name, _, arguments = line.partition(" ")
    return name, arguments


async def approve(tool: trio_mcp.Tool, arguments: dict) -> bool:
    return await read_line(f"Run {tool.name!r} with {arguments}? [y/N] ") == "y"


async def report(pool: trio_mcp.Pool) -> None:
    async for event in pool.events():
        print(f"[{event.server}] {event.kind}: {event.reason!r}", file=sys.stderr)


async def main(config: str | Path) -> None:
    async with trio_mcp.open_pool(config, approve=approve) as pool, trio.open_nursery() as nursery:
        nursery.start_soon(report, pool)
        await pool.ready()
        toolbox = pool.toolbox
        toolbox.timeout, toolbox.max_calls = 60, 100
        print("Tools:", *(tool["name"] for tool in toolbox.for_anthropic()), sep="\n  ")
        while call := await next_call():
            try:
                # A wrong name, bad arguments and a tool's own failure come back as results.
                outcome = (await toolbox.call(*call, check=False)).text
            except trio_mcp.MCPError as error:
                outcome = str(error)
            print(repr(outcome))
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    try:
        trio.run(main, sys.argv[1] if sys.argv[1:] else Path(__file__).with_name(".mcp.json"))
    except* KeyboardInterrupt:
        print()
