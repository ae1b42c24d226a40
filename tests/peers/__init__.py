"""Command lines of the programs that the tests and benchmarks talk to.

`python -m tests.peers` installs the ones from npm. A function here skips the running test,
with the reason, when its program is missing.
"""

import functools
import importlib.util
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

HERE = Path(__file__).parent
OLDEST_NODE = 26


def need(program):
    """The path of a program on PATH."""
    return shutil.which(program) or pytest.skip(f"{program} is not on PATH")


def need_module(name):
    if importlib.util.find_spec(name) is None:
        pytest.skip(f'{name} is not installed: pip install -e ".[test,bench]"')


@functools.cache
def node():
    """The path of a Node that is new enough for the peers."""
    program = need("node")
    version = subprocess.check_output([program, "-p", "process.versions.node"], text=True).strip()
    if int(version.partition(".")[0]) < OLDEST_NODE:
        pytest.skip(f"Node {OLDEST_NODE} or later is needed, and {program} is {version}")
    return program


def node_script(path, *args):
    """Run a script that imports the npm peers."""
    program = node()
    if not (HERE / "node_modules" / "@modelcontextprotocol").is_dir():
        pytest.skip("the npm peers are not installed: python -m tests.peers")
    return [program, str(path), *map(str, args)]


def _npm_program(package, *args):
    return node_script(
        HERE / "node_modules/@modelcontextprotocol" / package / "dist/index.js", *args
    )


def conformance(*args):
    return _npm_program("conformance", *args)


def everything_server(transport="stdio"):
    """With "streamableHttp" or "sse" it takes its port from $PORT, on every interface."""
    return _npm_program("server-everything", transport)


def filesystem_server(*folders):
    return _npm_program("server-filesystem", *folders)


def time_server():
    need_module("mcp_server_time")
    return [sys.executable, "-m", "mcp_server_time", "--local-timezone", "UTC"]


# The three servers have the tools add, echo and count, and speak both eras. Their flags:
#   --tour    also everything that the clients below visit
#   --port N  HTTP on 127.0.0.1 at /mcp, in place of stdio
#   --json    answer with plain JSON and never SSE (ours decides per call)


def trio_server(*flags):
    return [sys.executable, str(HERE / "trio_server.py"), *flags]


def mcp_server(*flags):
    need_module("mcp")
    return [sys.executable, str(HERE / "mcp_server.py"), *flags]


def ts_server(*flags):
    return node_script(HERE / "ts_server.mjs", *flags)


# The clients visit every feature of a `--tour` server and print what they saw as JSON.
# `era` is "auto", "modern" or "legacy"; `target` is a URL or the words of a command.


def mcp_client(era, *target):
    need_module("mcp")
    return [sys.executable, str(HERE / "mcp_client.py"), era, *target]


def ts_client(era, *target):
    return node_script(HERE / "ts_client.mjs", era, *target)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for_port(port, process, seconds=60):
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
    raise RuntimeError(f"{process.args} did not listen on {port} (exit code {process.returncode})")


@contextmanager
def serving(command, **options):
    """Run `command --port N` and give its URL and process once it listens."""
    port = free_port()
    arguments = [*command, "--port", str(port)]
    with subprocess.Popen(arguments, stdin=subprocess.DEVNULL, **options) as process:
        try:
            wait_for_port(port, process)
            yield f"http://127.0.0.1:{port}/mcp", process
        finally:
            process.kill()
