import inspect
from functools import wraps

import trio
import trio.testing


def pytest_runtest_setup(item):
    """Turn a hang into a failure."""
    if not inspect.iscoroutinefunction(test := item.obj):
        return

    @wraps(test)
    async def bounded(**fixtures):
        is_mock = isinstance(trio.lowlevel.current_clock(), trio.testing.MockClock)
        with trio.fail_after(10**7 if is_mock else 60):
            await test(**fixtures)

    item.obj = bounded
