"""A fuzzer for any MCP server. It needs the `fuzz` extra.

    report = await trio_mcp.fuzz.fuzz("python server.py", max_time=10)
    report.raise_for_failures()

Sources (`probes`, `arguments`, `sequences`) make cases, which are only bytes, and `search` shares
the time among them. A `session` sends the cases and keeps a `ledger` of what `expect` reads in
those bytes. The `judge` holds what comes back against that ledger, and `diagnosis` explains what
does not come back. `triage` turns suspects into findings, and `run` says when.
"""

try:
    import hypothesis  # noqa: F401
    import json5  # noqa: F401
except ImportError as error:
    raise ImportError('The fuzzer needs the extra trio-mcp[fuzz]: pip install ".[fuzz]"') from error

from .api import fuzz, replay
from .checks import CHECKS
from .report import Finding, Report
from .review import Call
from .target import CannotRun, Target

__all__ = ["CHECKS", "Call", "CannotRun", "Finding", "Report", "Target", "fuzz", "replay"]
