"""A server that waits for a second before it reads its input."""

import time

from trio_mcp import Server

server = Server("slow")


@server.tool
async def add(a: int, b: int) -> int:
    return a + b


time.sleep(1)
server.run()
