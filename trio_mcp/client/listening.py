"""Change notifications: one `subscriptions/listen` each when modern, the session's when legacy."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

import trio

from .. import codec, types
from .._concurrency import MergingQueue, open_nursery
from .._protocol import changes
from .._protocol.changes import Change
from ..errors import DecodeError, MCPError, TransportError
from .backoff import Backoff
from .connection import Connection
from .exchange import lacking, parse_result, send
from .transport import SessionLost

if TYPE_CHECKING:
    from .link import Link

_MAX_PARENT_URI = 4096


def wanted_changes(tools: bool, prompts: bool, resources: bool, uris: Iterable[str]) -> set[Change]:
    uris = [uris] if isinstance(uris, str) else list(uris)
    if wanted := changes.from_filter(types.SubscriptionFilter(tools, prompts, resources, uris)):
        return wanted
    raise ValueError("Say what to listen for: `tools`, `prompts`, `resources` or `uris`")


class Changes(MergingQueue[Change]):
    """An async iterator. A change that is still unread is not queued a second time.

    After a gap, such as a `reset`, everything that was asked for is reported as changed.
    """

    def __init__(self, wanted: set[Change]) -> None:
        super().__init__()
        self._wanted = wanted
        self._error: MCPError | None = None
        self._started = trio.Event()
        self._scope = trio.CancelScope()
        self._attempt = trio.CancelScope()
        self._backoff = Backoff()

    async def __anext__(self) -> Change:
        try:
            return await super().__anext__()
        except StopAsyncIteration:
            if self._error is not None:
                raise self._error from None
            raise


class Subscriptions:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._open: set[Changes] = set()
        self._by_change: dict[Change, set[Changes]] = {}
        self._subscribed: set[str] = set()
        self._lock = trio.Lock()

    def __len__(self) -> int:
        return len(self._open)

    @asynccontextmanager
    async def listen(self, wanted: set[Change]) -> AsyncIterator[Changes]:
        await trio.lowlevel.checkpoint()
        await self._link.ready()
        capabilities = self._link.greeting.capabilities
        _require(wanted, {change for change in wanted if changes.offered(change, capabilities)})
        self._open.add(listener := Changes(wanted))
        self._link.start_soon(self._run, listener)
        try:
            await listener._started.wait()
            if listener._error is not None:
                raise listener._error
            yield listener
        finally:
            self._open.remove(listener)
            listener._scope.cancel()

    def publish(self, change: Change) -> None:
        for wanted in _covering(change):
            for listener in self._by_change.get(wanted, ()):
                listener.put(change)

    def report_gap(self) -> None:
        for listener in self._open:
            self._report_gap(listener)

    def interrupt(self) -> None:
        """A new handshake has begun, after which each listener subscribes again."""
        self._subscribed = set()
        for listener in self._open:
            listener._attempt.cancel()

    async def _run(self, listener: Changes) -> None:
        link, by_change = self._link, self._by_change
        for change in listener._wanted:
            by_change.setdefault(change, set()).add(listener)
        try:
            with listener._scope:
                await self._keep_listening(listener)
        except MCPError as error:
            if not (link.closing.is_set() and listener._started.is_set()):
                listener._error = error
        finally:
            listener.close()
            listener._started.set()
            for change in listener._wanted:
                by_change[change].remove(listener)
                if not by_change[change]:
                    del by_change[change]
        if link.is_ready and not link.greeting.revision.modern:
            with suppress(MCPError):
                await self._unsubscribe(listener)

    async def _keep_listening(self, listener: Changes) -> None:
        link = self._link
        while True:
            connection = await link.ready()
            generation, is_modern = link.generation, link.greeting.revision.modern
            try:
                with trio.CancelScope() as listener._attempt:
                    return await (self._modern if is_modern else self._legacy)(listener, connection)
            except TransportError as error:
                if isinstance(error, SessionLost):
                    link.replace_session(error, generation)
                if link.generation != generation:
                    continue
                can_retry = is_modern and error.retryable and listener._started.is_set()
                delay = listener._backoff.next_delay()
                if not can_retry or connection.failure or delay is None:
                    raise
                await trio.sleep(delay)

    async def _modern(self, listener: Changes, connection: Connection) -> None:
        link, method = self._link, "subscriptions/listen"

        async def receive(notification: codec.Notification) -> None:
            if notification.method == "notifications/subscriptions/acknowledged":
                kind = types.SubscriptionsAcknowledgedNotificationParams
                granted = parse_result(notification.params, kind, method).notifications
                _require(listener._wanted, changes.from_filter(granted))
                self._established(listener)
            with suppress(DecodeError):
                if change := changes.read_change(notification):
                    link.cache.invalidate(change)
                    listener.put(change)

        outgoing = link.prepare(method, {"notifications": changes.to_filter(listener._wanted)})
        outgoing.on_message = receive
        await send(connection, outgoing, None)

    async def _legacy(self, listener: Changes, connection: Connection) -> None:
        async with open_nursery() as nursery:
            await nursery.start(connection.transport.watch)
            await self._subscribe(listener)
            self._established(listener)
            await connection.ended.wait()
            raise connection.failure or AssertionError

    def _established(self, listener: Changes) -> None:
        self._report_gap(listener)
        listener._backoff.opened()
        listener._started.set()

    def _report_gap(self, listener: Changes) -> None:
        for change in listener._wanted if listener._started.is_set() else ():
            self._link.cache.invalidate(change)
            listener.put(change)

    async def _subscribe(self, listener: Changes) -> None:
        """A legacy session has one set of subscriptions, which all its listeners share."""
        async with self._lock:
            subscribed = self._subscribed
            for uri in sorted(_uris(listener) - subscribed):
                await self._link.request("resources/subscribe", {"uri": uri})
                subscribed.add(uri)

    async def _unsubscribe(self, listener: Changes) -> None:
        async with self._lock:
            subscribed = self._subscribed
            for uri in sorted(_uris(listener) & subscribed):
                if Change("resource", uri) not in self._by_change:
                    subscribed.remove(uri)
                    await self._link.request("resources/unsubscribe", {"uri": uri})


def _uris(listener: Changes) -> set[str]:
    return {change.uri for change in listener._wanted if change.uri is not None}


def _covering(change: Change) -> Iterator[Change]:
    """An update may name something inside the resource that was subscribed to."""
    yield change
    uri = (change.uri or "")[:_MAX_PARENT_URI]
    for slash in re.finditer("/", uri):
        yield Change("resource", uri[: slash.start()])
        yield Change("resource", uri[: slash.end()])


def _require(wanted: set[Change], granted: set[Change]) -> None:
    if missing := wanted - granted:
        names = {"resources.subscribe" if c.uri else f"{c.kind}.listChanged" for c in missing}
        raise lacking(", ".join(sorted(names)))
