"""A protected server. As a program it is open unless it is given an issuer."""

import argparse

import trio_mcp
from trio_mcp import auth


def make_server(verifier):
    server = trio_mcp.Server("notes", auth=verifier)

    @server.tool
    async def add(a: int, b: int) -> int:
        return a + b

    @server.tool
    async def whoami(ctx: trio_mcp.Context) -> str:
        return " ".join([ctx.user.id, *sorted(ctx.user.scopes)])

    @server.tool(scopes=["write"])
    async def erase() -> str:
        return "erased"

    @server.tool
    async def confirm(ctx: trio_mcp.Context) -> str:
        await ctx.elicit("Sure?", bool, key="sure")
        return await whoami(ctx)

    @server.tool(task=True)
    async def later() -> str:
        return "done"

    return server


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--issuer")
    parser.add_argument("--port", type=int)
    options = parser.parse_args()
    url = f"http://127.0.0.1:{options.port}/mcp"
    verifier = auth.JWTVerifier(options.issuer, url, scopes=["read"]) if options.issuer else None
    make_server(verifier).run(port=options.port)
