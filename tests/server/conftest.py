from functools import partial

import pytest

import trio_mcp
from trio_mcp import testing


@pytest.fixture
def server():
    return trio_mcp.Server("test", version="1.2", instructions="Be brief.")


@pytest.fixture
def connect(era, transport):
    """Connects to a server, once for each era and transport."""
    return partial(testing.connect, era=era, transport=transport)
