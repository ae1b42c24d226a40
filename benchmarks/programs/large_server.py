"""A peer server with more tools, for large inputs: large_server.py LIBRARY [FLAGS].

The functions are the same for both libraries; only their registration differs.
"""

import sys
from collections import Counter
from dataclasses import dataclass

if sys.argv[1] == "mcp":
    from anyio import Event, sleep_forever
    from mcp.server.mcpserver import Image

    from tests.peers.mcp_server import add_tour, main, server

    def add_tool(function, name):
        server.add_tool(function, name=name)

    def as_image(data):
        return Image(data=data, format="png")

else:
    from trio import Event, sleep_forever

    from tests.peers.trio_server import add_tour, main, server
    from trio_mcp.types import ImageContent

    def add_tool(function, name):
        server.tool(function, name=name)

    def as_image(data):
        return ImageContent.from_bytes(data, "image/png")


@dataclass
class Product:
    id: int
    name: str
    price: float
    tags: list[str]
    note: str | None


def add_in_thread(a: int, b: int) -> int:
    return a + b


async def table(length: int) -> list[Product]:
    return [Product(n, f"product {n}", n / 4, ["new", "sale"], None) for n in range(length)]


async def image(mib: int):
    return as_image(bytes(range(256)) * (mib * 4096))


parked = 0
watchers = {}


def change_parked(by):
    global parked
    parked += by
    if parked in watchers:
        watchers.pop(parked).set()


async def park():
    change_parked(+1)
    try:
        await sleep_forever()
    finally:
        change_parked(-1)


async def until_parked(count: int):
    if parked != count:
        await watchers.setdefault(count, Event()).wait()


async def search(query: str, limit: int = 10, tags: list[str] | None = None) -> str:
    """Search one collection and return the best matches."""
    return query


async def book(title: str) -> str:
    return title.upper()


# The second kind differs only after a variable, as templates made from a web API do.
TEMPLATES = {"shelves": "shelf://s%d/{title}", "boxes": "store://{title}/box%d/label"}
stocked = Counter()


async def stock(kind: str, count: int):
    """Grow the tools, or one kind of templates, to this many."""
    for n in range(stocked[kind], count):
        if kind == "tools":
            add_tool(search, f"search_{n}")
        else:
            server.resource(TEMPLATES[kind] % n, name=f"{kind}_{n}")(book)
    stocked[kind] = max(stocked[kind], count)


for function in [add_in_thread, table, image, park, until_parked, stock]:
    add_tool(function, function.__name__)
add_tour()

if __name__ == "__main__":
    main()
