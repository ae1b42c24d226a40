"""Our server, with tools that endanger its standard streams."""

import os
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from functools import partial

import trio

import trio_mcp


def say(word):
    print(word, file=sys.stderr, flush=True)


@asynccontextmanager
async def lifespan(server):
    say(f"pid {os.getpid()}")
    try:
        yield
    finally:
        say("cleaned up")


grace = 0.1 if "hasty" in sys.argv else 20
server = trio_mcp.Server("ours", lifespan=lifespan, limits=trio_mcp.Limits(grace=grace))


@server.tool
async def echo(text: str = "alive") -> str:
    return text


@server.tool
def noisy() -> str:
    print("by print")
    print("by the old stdout", file=sys.__stdout__, flush=True)
    os.write(1, b"by descriptor\n")
    child = "import sys; print('by a child that read', repr(sys.stdin.read()))"
    subprocess.run([sys.executable, "-S", "-c", child], check=True)
    return "quiet"


@server.tool
async def hold() -> None:
    say("holding")
    try:
        await trio.sleep_forever()
    finally:
        say("cancelled")


@server.tool
async def linger() -> str:
    for _ in range(1000):
        await trio.lowlevel.checkpoint()
    return "finished"


@server.tool
def stuck() -> None:
    say("stuck")
    threading.Event().wait()


@server.tool
async def hog() -> str:
    trio.to_thread.current_default_thread_limiter().total_tokens = 0
    return "no thread is left"


if "portable" in sys.argv:
    trio.run(partial(trio_mcp.serve_stdio, server, portable=True))
else:
    server.run()
