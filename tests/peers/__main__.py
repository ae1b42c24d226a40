"""Install the npm peers into tests/peers/node_modules."""

import subprocess
import sys

import pytest

from tests import peers

try:
    peers.node()
    npm = peers.need("npm")
except pytest.skip.Exception as missing:
    sys.exit(missing.msg)

options = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
sys.exit(subprocess.call([npm, "install", *options], cwd=peers.HERE))
