"""A store on Redis, for several workers."""

from collections.abc import Awaitable, Callable, Sequence
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

import trio
lazy from coredis import Redis
lazy from coredis.exceptions import RedisError
lazy from coredis.retry import NoRetryPolicy

from .._concurrency import raise_unless_fault
from ..errors import TransportError

_TIMEOUT = 3.0
_CHECK_INTERVAL = 5.0


class RedisStore:
    """`url` is `redis://`, `rediss://` or `unix://`. `options` go to `coredis.Redis.from_url`.

    It is connected while a server that uses it is running.
    """

    def __init__(self, url: str, **options: Any) -> None:
        if not url.startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("A Redis URL starts with redis://, rediss:// or unix://")
        if find_spec("coredis") is None:
            raise ImportError('Redis needs the extra trio-mcp[redis]: pip install ".[redis]"')
        self._url, self._options = url, options
        self._clients: list[Redis[bytes]] = []

    def __repr__(self) -> str:
        url = urlsplit(self._url)
        return f"<RedisStore {url.netloc.rpartition('@')[2] or url.path}>"  # without the password

    async def put(self, key: str, value: bytes, ttl: float) -> None:
        await self._command(lambda redis: redis.set(key, value, px=max(int(ttl * 1000), 1)))

    async def get(self, key: str) -> bytes | None:
        return await self._command(lambda redis: redis.get(key))

    async def publish(self, channel: str, message: bytes) -> bool:
        return await self._command(lambda redis: redis.publish(_own(redis, channel), message)) > 0

    async def subscribe(
        self, channels: Sequence[str], receive: Callable[[bytes], None], ready: Callable[[], None]
    ) -> None:
        # A message that is sent twice could run a call twice, and one that is missed must show.
        once = NoRetryPolicy()
        try:
            with trio.fail_after(_TIMEOUT) as scope:
                redis = Redis.from_url(self._url, retry_policy=once, **self._options)
                names = [_own(redis, channel) for channel in channels]
                async with redis, redis.pubsub(channels=names, retry_policy=once) as messages:
                    self._clients.append(redis)
                    try:
                        ready()
                        await _pump(redis, messages, names[-1], receive, scope)
                    finally:
                        self._clients.remove(redis)
        except BaseException as error:
            raise_unless_fault(error)
            # coredis may fail while it is being cancelled, which is no outage.
            await trio.lowlevel.checkpoint_if_cancelled()
            raise _down(error) from None

    async def _command[T](self, command: Callable[[Redis[bytes]], Awaitable[T]]) -> T:
        await trio.lowlevel.checkpoint()
        if not self._clients:
            raise TransportError("Redis is not connected", may_have_run=False)
        try:
            with trio.fail_after(_TIMEOUT):
                return await command(self._clients[0])
        except (RedisError, OSError, RuntimeError, trio.TooSlowError, ExceptionGroup) as error:
            raise _down(error) from None


def _own(redis: Redis[bytes], channel: str) -> str:
    """Unlike keys, channels are common to all the databases of a Redis server."""
    return f"{channel}:{redis.connection_pool.connection_kwargs.get('db') or 0}"


async def _pump(
    redis: Redis[bytes],
    messages: Any,
    own_channel: str,
    receive: Callable[[bytes], None],
    watchdog: trio.CancelScope,
) -> None:
    """A quiet subscription is sent an empty message, since a dead one would be quiet too."""
    while True:
        watchdog.relative_deadline = _CHECK_INTERVAL + _TIMEOUT
        message = await messages.get_message(timeout=_CHECK_INTERVAL)
        if message is None:
            watchdog.relative_deadline = _TIMEOUT
            await redis.publish(own_channel, b"")
            message = await messages.get_message()
        if message and message["type"] == "message" and message["data"]:
            receive(message["data"])


def _down(error: BaseException) -> TransportError:
    """Clients may see this, so it names the kind of failure and not the address."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    kind = "no answer" if isinstance(error, trio.TooSlowError) else type(error).__name__
    return TransportError(f"Redis cannot be used ({kind})")
