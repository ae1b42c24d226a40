from tests.client.helpers import watchdog  # noqa: F401
