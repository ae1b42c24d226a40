import sys
from pathlib import Path

import pytest

from tests.cluster.rig import Rig
from tests.conformance import suite

SERVER = Path(suite.__file__).with_name("server.py")


@pytest.mark.parametrize(("revision", "scenarios"), [("2025-11-25", 33), ("2026-07-28", 50)])
def test_the_official_suite_passes_through_the_balancer(tmp_path, revision, scenarios):
    def worker(port, redis_url):
        command = (sys.executable, "-m", "trio_mcp", "run", f"{SERVER}:server")
        return *command, "--port", port, "--redis", redis_url

    with Rig(tmp_path, worker).running() as rig:
        results = suite.run("server", revision, "--url", rig.url)
    assert (suite.faults(results), len(results)) == ([], scenarios)
