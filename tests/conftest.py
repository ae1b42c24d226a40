import os

import pytest
from hypothesis import HealthCheck, settings

from trio_mcp.testing import era, transport  # noqa: F401

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=50, **_COMMON)
settings.register_profile("long", derandomize=False, max_examples=2000, **_COMMON)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True, scope="session")
def _no_real_credentials(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        path = tmp_path_factory.mktemp("config") / "credentials.json"
        patch.setenv("TRIO_MCP_CREDENTIALS", str(path))
        yield


def _refuse_skip(report):
    if report.skipped and os.environ.get("TRIO_MCP_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"Skipped, which TRIO_MCP_NO_SKIPS forbids: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))
