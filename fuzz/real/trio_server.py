"""A server on trio-mcp with one of everything: python trio_server.py [--port N]"""

import enum
import sys
from typing import Annotated

import msgspec
import trio

from trio_mcp import Context, Server

server = Server("ordinary", version="1")
tool = server.tool(read_only=True)


class Order(enum.Enum):
    NAME = "name"
    DATE = "date"


class Tree(msgspec.Struct):
    label: str = ""
    children: list[Tree] = []


@tool
async def echo(text: str) -> str:
    return text


@tool
async def add(a: int, b: int) -> int:
    return a + b


@tool
def multiply(x: float, y: float) -> float:
    return x * y


@tool
async def search(
    order: Order,
    limit: Annotated[int, msgspec.Meta(ge=0, le=100)] = 10,
    tags: list[str] | None = None,
    weights: dict[str, float] | None = None,
) -> list[str]:
    return [order.value, *(tags or []), *(weights or {})][:limit]


@tool
async def mirror(tree: Tree) -> Tree:
    return tree


@tool
async def work(seconds: float, ctx: Context) -> str:
    for step in range(1, 5):
        await trio.sleep(max(seconds, 0) / 4)
        await ctx.progress(step, 4)
    return "done"


@tool
async def confirm(ctx: Context) -> bool:
    return bool(await ctx.elicit("Are you sure?", bool))


@server.resource("note://welcome")
async def welcome() -> str:
    return "Welcome"


@server.resource("shout://{word}")
async def shout(word: str) -> str:
    return word.upper()


@server.prompt
async def greet(name: str) -> str:
    return f"Greet {name}"


server.run(port=int(sys.argv[-1]) if "--port" in sys.argv else None)
