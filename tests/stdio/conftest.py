from tests.client.conftest import pytest_runtest_setup  # noqa: F401
