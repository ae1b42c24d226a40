import subprocess
import sys
from pathlib import Path

import pytest

from tests.conformance import suite


@pytest.fixture
def url():
    command = [sys.executable, Path(__file__).with_name("server.py"), "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(word for word in process.stderr.readline().split() if "://" in word)
        finally:
            process.terminate()
        assert (process.stderr.read(), process.wait()) == ("", 0)


@pytest.mark.parametrize(("revision", "scenarios"), [("2025-11-25", 33), ("2026-07-28", 50)])
def test_the_server_passes_every_scenario(url, revision, scenarios):
    results = suite.run("server", revision, "--url", url)
    assert suite.faults(results) == []
    assert len(results) == scenarios
