"""FastMCP's proxy: `TARGET default|shared [--port N]`, where TARGET is a URL or a command line.

By default it opens a session upstream for each request. Given a connected client, it shares one.
"""

import logging
import shlex
import sys
from contextlib import nullcontext

import uvloop
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def main(target, mode, _=None, port=None):
    if not target.startswith("http://"):
        command, *args = shlex.split(target)
        target = StdioTransport(command, args)
    async with Client(target) if mode == "shared" else nullcontext(target) as upstream:
        proxy = create_proxy(upstream)
        quiet = {"show_banner": False, "log_level": "WARNING"}
        if port is None:
            await proxy.run_stdio_async(**quiet)
        else:
            options = {"json_response": True, "uvicorn_config": {"access_log": False}}
            await proxy.run_http_async(port=int(port), **options, **quiet)


logging.disable(logging.INFO)
uvloop.run(main(*sys.argv[1:]))
