import pytest

from tests.http_client.scripted import Scripted


@pytest.fixture
async def server(nursery, era):
    return await nursery.start(Scripted(era).serve)


@pytest.fixture
async def modern(nursery):
    return await nursery.start(Scripted("modern").serve)


@pytest.fixture
async def legacy(nursery):
    return await nursery.start(Scripted("legacy").serve)


@pytest.fixture
def clock(mock_clock):
    """Jumps whenever the sockets are quiet."""
    mock_clock.autojump_threshold = 0.02
    return mock_clock
