import pytest
import trio

from tests.auth.issuer import run_issuer
from tests.auth.stubs import Internet


@pytest.fixture(autouse=True)
def store_path(tmp_path, monkeypatch):
    path = tmp_path / "config" / "credentials.json"
    monkeypatch.setenv("TRIO_MCP_CREDENTIALS", str(path))
    return path


@pytest.fixture
def issuer():
    with run_issuer() as running:
        yield running


@pytest.fixture
async def net():
    internet = Internet()
    trio.socket.set_custom_hostname_resolver(internet)
    async with internet.http:
        yield internet
