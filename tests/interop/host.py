"""Our client, with an answer for everything that a server can ask."""

from contextlib import asynccontextmanager

import trio

import trio_mcp
from trio_mcp import types


async def on_elicit(params):
    return types.ElicitResult("accept", {"name": "Ada"} if params.requested_schema else None)


async def on_sample(params):
    mirrored = types.TextContent(params.messages[0].text[::-1])
    return types.CreateMessageResult("assistant", mirrored, "mirror")


@asynccontextmanager
async def connect(words, *, root="file:///project", **options):
    """Connect to a URL or a command. The deadline turns a hang into a failure."""
    first, *rest = words
    target = first if "://" in first else trio_mcp.Stdio(first, rest)
    answers = {"on_elicit": on_elicit, "on_sample": on_sample, "roots": [types.Root(root)]}
    with trio.fail_after(60):
        async with trio_mcp.connect(target, **answers, **options) as client:
            yield client
