"""The `auth/*` scenarios that no revision requires any more. test_client.py runs all the others."""

import re
import subprocess

from tests import peers
from tests.conformance.test_client import COMMAND


def test_the_client_signs_in_to_a_server_of_2025_03_26():
    command = peers.conformance("client", "--suite", "backcompat", "--command", COMMAND)
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(re.findall(r"auth/2025-03-26-\S+ [1-9]\d* passed, 0 failed", done.stdout)) == 2
    assert "0 failed, 0 warnings" in done.stdout
