"""Runs the official conformance suite, and holds it to more than its own exit code does."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

from tests import peers

REVISIONS = ["2025-11-25", "2026-07-28"]


def run(side, revision, *arguments):
    """Run every scenario of a revision, scored or not, and return each one's checks by name.

    `side` is "server", with the arguments `--url URL`, or "client", with `--command COMMAND`.
    """
    command = peers.conformance(side, "--requirements", revision, *arguments)
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([*command, "-o", folder], capture_output=True, text=True, timeout=600)
        results = {}
        for path in Path(folder).rglob("checks.json"):
            name = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", path.parent.relative_to(folder).as_posix())
            results[name.removeprefix("server-")] = json.loads(path.read_bytes())
    assert done.returncode == 0, "\n".join([*faults(results), done.stdout[-3000:], done.stderr])
    return results


def faults(results):
    """Every failure, and every warning too."""
    return [
        f"{scenario}: {check['id']}: {check.get('errorMessage') or check['description']}"
        for scenario, checks in results.items()
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    ]
