"""Command lines and config files for these tests."""

import json
import sys
from pathlib import Path

SERVER = str(Path(__file__).with_name("server.py"))
ODD_SERVER = str(Path(__file__).with_name("odd_server.py"))
TRIO_MCP = [sys.executable, "-m", "trio_mcp"]
FIXTURE = [*TRIO_MCP, "run", SERVER]


def entry(command, **more):
    return {"command": command[0], "args": command[1:], **more}


def config_file(folder, **servers):
    """Each server is a command or an entry."""
    entries = {name: entry(s) if isinstance(s, list) else s for name, s in servers.items()}
    path = folder / "mcp.json"
    path.write_text(json.dumps({"mcpServers": entries}, indent=2))
    return str(path)
