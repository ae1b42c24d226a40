import json
import subprocess
import sys
from pathlib import Path

import pytest
import trio

import trio_mcp

HERE = Path(__file__).parent
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and terminals")


class Stderr(list):
    """Collects a child's lines."""

    def __init__(self):
        self._more = trio.lowlevel.ParkingLot()

    def __call__(self, line):
        self.append(line)
        self._more.unpark_all()

    async def wait_for(self, line):
        while line not in self:
            await self._more.park()

    def after(self, word):
        return [line.split()[1] for line in self if line.startswith(f"{word} ")]


def script(*flags, **options):
    options.setdefault("stderr", Stderr())
    return trio_mcp.Stdio(sys.executable, ["-S", HERE / "script.py", *flags], **options)


def command(*flags):
    return [sys.executable, str(HERE / "server.py"), *flags]


def ours(*flags):
    return trio_mcp.Stdio(sys.executable, command(*flags)[1:], stderr=Stderr())


def is_running(pid):
    """An orphan that nobody has reaped yet does not count."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True).stdout.strip()
    return bool(state) and not state.startswith(b"Z")


def call(id, name="echo", **arguments):
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": name, "arguments": arguments, "_meta": meta}
    request = {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}
    return json.dumps(request, ensure_ascii=False).encode() + b"\n"


def texts(output):
    """The text of each result, or the message of each error, by id."""
    assert b"\r" not in output
    assert output.endswith(b"\n")
    answers = [json.loads(line) for line in output[:-1].split(b"\n")]
    return {
        a.get("id"): a["error"]["message"] if "error" in a else a["result"]["content"][0]["text"]
        for a in answers
    }
