"""Small Trio helpers that every layer uses."""

import inspect
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import trio

logger = logging.getLogger("trio_mcp")
#: What user code may raise by mistake. Pass it to `raise_unless_fault`, since a group may be mixed.
FAULTS = (Exception, SystemExit, BaseExceptionGroup)


@asynccontextmanager
async def open_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery that adds no exception group of its own around a lone exception."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
        return
    except BaseExceptionGroup as group:
        # Cancellation is level-triggered, so beside a real exception it can be left out.
        real = [e for e in group.exceptions if not isinstance(e, trio.Cancelled)]
        lone = [e for e in real if isinstance(e, KeyboardInterrupt)][:1] or real
        if len(lone) > 1:
            raise
        error = (lone or group.exceptions)[0]
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context


def raise_unless_fault(error: BaseException) -> None:
    """Let cancellation and Ctrl-C go on. What is left is a fault of user code, for us to report."""
    group = error if isinstance(error, BaseExceptionGroup) else BaseExceptionGroup("", [error])
    if group is error and group.subgroup(KeyboardInterrupt):
        raise KeyboardInterrupt from error
    if not group.subgroup((Exception, SystemExit)):
        raise error


async def acquire(semaphore: trio.Semaphore) -> None:
    """Unlike its own method, this spares the scheduler pass when there is no need to wait."""
    try:
        semaphore.acquire_nowait()
    except trio.WouldBlock:
        await semaphore.acquire()


def guarded(observer: Callable[..., object], name: str) -> Callable[..., None]:
    """A user's function that only watches, and so must not break what it watches."""

    def call(*args: Any) -> None:
        try:
            observer(*args)
        except Exception:
            logger.exception("`%s` failed", name)

    return call


async def call_back(callback: Callable[..., Any], *args: Any) -> Any:
    """Call a user's function, which may be a plain or an async one."""
    result = callback(*args)
    return await result if inspect.isawaitable(result) else result
