"""The peers' server on trio-mcp. Its flags are described in __init__.py."""

import sys

import msgspec
import trio

from trio_mcp import Context, Server, ToolError

server = Server("peer", version="1.0")


@server.tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool
async def echo(text: str) -> str:
    """Return the text."""
    return text


@server.tool
async def count(steps: int, ctx: Context) -> str:
    """Report each step as progress."""
    for step in range(1, steps + 1):
        await ctx.progress(step, steps)
    return "done"


class Person(msgspec.Struct):
    name: str


def add_tour():
    stopped = trio.Event()

    @server.tool
    async def fail() -> str:
        raise ToolError("It went wrong.")

    @server.tool
    async def hang(ctx: Context) -> str:
        try:
            await ctx.progress(0)
            await trio.sleep_forever()
        finally:
            stopped.set()

    @server.tool
    async def hang_stopped() -> str:
        await stopped.wait()
        return "stopped"

    @server.tool
    async def greet(ctx: Context) -> str:
        person = await ctx.elicit("Who are you?", Person)
        return f"Hello, {person.name}"

    @server.tool
    async def sample(text: str, ctx: Context) -> str:
        return (await ctx.sample(text, max_tokens=50)).text

    @server.tool
    async def roots(ctx: Context) -> str:
        return " ".join(root.uri for root in await ctx.roots())

    @server.tool
    async def grow() -> str:
        server.tool(echo, name="grown")
        return "grown"

    @server.resource("note://welcome")
    async def welcome() -> str:
        return "Welcome"

    @server.resource("shout://{word}")
    async def shout(word: str) -> str:
        return word.upper()

    @server.prompt
    async def review(code: str) -> str:
        return f"Review {code}"


def main():
    flags = sys.argv[1:]
    if "--tour" in flags:
        add_tour()
    server.run(port=int(flags[flags.index("--port") + 1]) if "--port" in flags else None)


if __name__ == "__main__":
    main()
