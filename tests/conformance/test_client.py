import shlex
import sys
from pathlib import Path

import pytest

from tests.conformance import suite

COMMAND = shlex.join([sys.executable, str(Path(__file__).with_name("client.py"))])


@pytest.mark.parametrize(("revision", "scenarios"), [("2025-11-25", 25), ("2026-07-28", 39)])
def test_the_client_passes_every_scenario(revision, scenarios):
    results = suite.run("client", revision, "--command", COMMAND, "--timeout", "120000")
    assert suite.faults(results) == []
    assert len(results) == scenarios
