"""A per-user rate limit, as middleware."""

import math
from collections import OrderedDict
from typing import Any

import trio

from ..errors import OVERLOADED, RPCError
from ..tools.context import Context
from .context import RequestContext
from .middleware import CallNext
from .tasks import own_task

_MAX_USERS = 100_000


class RateLimit:
    """Each user may make `burst` requests at once, and then `per_second` of them, on each worker.

    Callers without a user share one allowance. A refusal has `retryAfterMs` in its data.
    """

    def __init__(self, per_second: float, *, burst: int | None = None) -> None:
        self._rate = per_second
        self._burst = math.ceil(per_second) if burst is None else burst
        if per_second <= 0 or self._burst < 1:
            raise ValueError("`per_second` and `burst` must be positive")
        # Least recently seen first: what each may still spend, and when that was so.
        self._allowances: OrderedDict[str | None, tuple[float, float]] = OrderedDict()

    async def __call__(self, ctx: Context, call_next: CallNext) -> Any:
        # Its start was paid for, and the server itself says how often to poll.
        if isinstance(ctx, RequestContext) and ctx.method.startswith("tasks/") and own_task(ctx):
            return await call_next(ctx)
        key, now = ctx.user.key if ctx.user else None, trio.current_time()
        left, then = self._allowances.pop(key, (self._burst, now))
        # Each `trio.run` has a clock of its own, so in a later one the time may be earlier.
        left = min(self._burst, left + abs(now - then) * self._rate)
        self._allowances[key] = (left - 1 if left >= 1 else left, now)
        if len(self._allowances) > _MAX_USERS:
            self._allowances.popitem(last=False)
        if left < 1:
            wait = math.ceil((1 - left) / self._rate * 1000)
            message = f"Too many requests (limit {self._rate:g} a second)"
            raise RPCError(OVERLOADED, message, {"retryAfterMs": wait})
        return await call_next(ctx)
