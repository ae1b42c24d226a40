"""Change notifications: one `subscriptions/listen` each when modern, the session's when legacy."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

import trio

from .. import codec, types
from .._concurrency import MergingQueue, open_nursery
from .._protocol import changes
from .._protocol.changes import Change
from ..errors import DecodeError, MCPError, TransportError
from .connection import Connection
from .exchange import lacking, parse_result, send
from .transport import SessionLost

if TYPE_CHECKING:
    from .link import Link

# The pauses before each new try at a stream that broke while its connection lived on.
_DELAYS = (0.1, 0.5, 1, 2, 4, 8)
_STEADY = 10.0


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

    async def __anext__(self) -> Change:
        try:
            return await super().__anext__()
        except StopAsyncIteration:
            if self._error is not None:
                raise self._error from None
            raise

    def _covers(self, change: Change) -> bool:
        # An update may name something inside the resource that was subscribed to.
        uri = change.uri
        return change in self._wanted or (
            uri is not None
            and any(w.uri and uri.startswith(w.uri.rstrip("/") + "/") for w in self._wanted)
        )


class Subscriptions:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._open: set[Changes] = set()
        self._subscribed: set[str] = set()
        self._lock = trio.Lock()

    def __len__(self) -> int:
        return len(self._open)

    @asynccontextmanager
    async def listen(self, wanted: set[Change]) -> AsyncIterator[Changes]:
        await trio.lowlevel.checkpoint()
        await self._link.ready()
        _require(
            wanted, {c for c in wanted if changes.offered(c, self._link.greeting.capabilities)}
        )
        self._open.add(stream := Changes(wanted))
        self._link.start_soon(self._run, stream)
        try:
            await stream._started.wait()
            if stream._error is not None:
                raise stream._error
            yield stream
        finally:
            self._open.remove(stream)
            stream._scope.cancel()

    def publish(self, change: Change) -> None:
        for stream in self._open:
            if stream._covers(change):
                stream.put(change)

    def report_gap(self) -> None:
        for stream in self._open:
            self._report_gap(stream)

    def interrupt(self) -> None:
        """A new handshake has begun, after which each stream subscribes again."""
        self._subscribed = set()
        for stream in self._open:
            stream._attempt.cancel()

    async def _run(self, stream: Changes) -> None:
        link = self._link
        try:
            with stream._scope:
                await self._keep_listening(stream)
        except MCPError as error:
            if not (link.closing.is_set() and stream._started.is_set()):
                stream._error = error
        finally:
            stream.close()
            stream._started.set()
        if link.is_ready and not link.greeting.revision.modern:
            with suppress(MCPError):
                await self._unsubscribe_unwanted()

    async def _keep_listening(self, stream: Changes) -> None:
        link, delays = self._link, iter(_DELAYS)
        while True:
            connection, began = await link.ready(), trio.current_time()
            generation, is_modern = link.generation, link.greeting.revision.modern
            try:
                with trio.CancelScope() as stream._attempt:
                    return await (self._modern if is_modern else self._legacy)(stream, connection)
            except TransportError as error:
                if isinstance(error, SessionLost):
                    link.replace_session(error, generation)
                if link.generation != generation:
                    continue
                if trio.current_time() - began > _STEADY:
                    delays = iter(_DELAYS)
                can_retry = is_modern and error.retryable and stream._started.is_set()
                if not can_retry or connection.failure or (delay := next(delays, None)) is None:
                    raise
                await trio.sleep(delay)

    async def _modern(self, stream: Changes, connection: Connection) -> None:
        link, method = self._link, "subscriptions/listen"

        async def receive(notification: codec.Notification) -> None:
            if notification.method == "notifications/subscriptions/acknowledged":
                kind = types.SubscriptionsAcknowledgedNotificationParams
                granted = parse_result(notification.params, kind, method).notifications
                _require(stream._wanted, changes.from_filter(granted))
                self._established(stream)
            with suppress(DecodeError):
                if change := changes.read_change(notification):
                    link.cache.invalidate(change)
                    stream.put(change)

        outgoing = link.prepare(method, {"notifications": changes.to_filter(stream._wanted)}, None)
        outgoing.on_message = receive
        await send(connection, outgoing, None)

    async def _legacy(self, stream: Changes, connection: Connection) -> None:
        async with open_nursery() as nursery:
            await nursery.start(connection.transport.watch)
            await self._subscribe(stream)
            self._established(stream)
            await connection.ended.wait()
            raise connection.failure or AssertionError

    def _established(self, stream: Changes) -> None:
        self._report_gap(stream)
        stream._started.set()

    def _report_gap(self, stream: Changes) -> None:
        for change in stream._wanted if stream._started.is_set() else ():
            self._link.cache.invalidate(change)
            stream.put(change)

    async def _subscribe(self, stream: Changes) -> None:
        """A legacy session has one set of subscriptions, which all its listeners share."""
        async with self._lock:
            subscribed = self._subscribed
            for uri in sorted({c.uri for c in stream._wanted if c.uri is not None} - subscribed):
                await self._link.request("resources/subscribe", {"uri": uri})
                subscribed.add(uri)

    async def _unsubscribe_unwanted(self) -> None:
        async with self._lock:
            subscribed = self._subscribed
            wanted = {change.uri for stream in self._open for change in stream._wanted}
            for uri in sorted(subscribed - wanted):
                subscribed.remove(uri)
                await self._link.request("resources/unsubscribe", {"uri": uri})


def _require(wanted: set[Change], granted: set[Change]) -> None:
    if missing := wanted - granted:
        names = {"resources.subscribe" if c.uri else f"{c.kind}.listChanged" for c in missing}
        raise lacking(", ".join(sorted(names)))
