"""The four servers under test, and what Linux says about a process."""

import re
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import FASTMCP, MCP, OURS, TYPESCRIPT
from tests import peers

PROGRAMS = Path(__file__).parent.parent / "programs"


def fastmcp_server(*flags):
    peers.need_module("fastmcp")
    return [sys.executable, str(PROGRAMS / "fastmcp_server.py"), *flags]


def large_server(library, *flags):
    return [sys.executable, "-m", "benchmarks.programs.large_server", library, *flags]


SERVERS = {
    OURS: peers.trio_server,
    MCP: peers.mcp_server,
    FASTMCP: fastmcp_server,
    TYPESCRIPT: peers.ts_server,
}


def each_server(side, *args, **options):
    """The sides of a row: `side(server, ...)` for each, where `server(*flags)` is its command."""
    return {name: side(server, *args, **options) for name, server in SERVERS.items()}


def serving(command):
    # A load that stops abruptly makes some servers log a traceback per connection.
    return peers.serving(command, stderr=subprocess.DEVNULL)


def memory_mib(process, *, peak=False):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s+(\d+)", status)[1]) / 1024
