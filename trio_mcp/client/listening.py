"""Change notifications: one `subscriptions/listen` each when modern, the session's when legacy."""

import re
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress

import trio

from .. import codec, types
from .._backoff import Backoff
from .._concurrency import open_nursery
from .._listeners import Listener, Listeners
from .._protocol import changes
from .._protocol.changes import Change
from ..errors import DecodeError, MCPError, TransportError
from .connection import Connection
from .exchange import lacking, parse_result
from .transport import SessionLost
lazy from .link import Link

_MAX_PARENT_URI = 4096


def wanted_changes(tools: bool, prompts: bool, resources: bool, uris: Iterable[str]) -> set[Change]:
    uris = [uris] if isinstance(uris, str) else list(uris)
    if wanted := changes.from_filter(types.SubscriptionFilter(tools, prompts, resources, uris)):
        return wanted
    raise ValueError("Say what to listen for: `tools`, `prompts`, `resources` or `uris`")


class Subscriptions(Listeners):
    """The `listen` blocks of one client."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link
        self.open: set[Subscription] = set()
        # A legacy session has one set of subscribed URIs, which all its listeners share.
        self._subscribed: set[str] = set()
        self._lock = trio.Lock()

    @asynccontextmanager
    async def listen(
        self, wanted: set[Change], backoff: Backoff
    ) -> AsyncIterator[AsyncIterator[Change]]:
        await trio.lowlevel.checkpoint()
        await self._link.ready()
        capabilities = self._link.greeting.capabilities
        _require(wanted, {change for change in wanted if changes.offered(change, capabilities)})
        self.open.add(subscription := Subscription(self._link, wanted, backoff))
        self._link.start_soon(subscription.run)
        try:
            await subscription.started.wait()
            if subscription.error is not None:
                raise subscription.error
            yield subscription
        finally:
            self.open.remove(subscription)
            subscription.scope.cancel()

    def changed(self, change: Change | None) -> None:
        """Hear of a change that belongs to no request. After `None`, anything may have changed."""
        if change is None:
            self._link.cache.clear()
            return self.publish_all()
        self._link.cache.invalidate(change)
        if not self._link.is_ready or self._link.greeting.revision.has_sessions:
            for wanted in _covering(change):
                self.publish(change, to=wanted)

    def interrupt(self) -> None:
        """A new handshake has begun, after which each listener subscribes again."""
        self._subscribed = set()
        for subscription in self.open:
            subscription.attempt.cancel()

    async def subscribe(self, uris: set[str]) -> None:
        async with self._lock:
            subscribed = self._subscribed
            for uri in sorted(uris - subscribed):
                await self._link.request("resources/subscribe", {"uri": uri})
                subscribed.add(uri)

    async def unsubscribe(self, uris: set[str]) -> None:
        async with self._lock:
            subscribed = self._subscribed
            for uri in sorted(uris & subscribed):
                if self._link.is_ready and Change("resource", uri) not in self.by_change:
                    subscribed.remove(uri)
                    await self._link.request("resources/unsubscribe", {"uri": uri})


class Subscription(Listener):
    """After a gap, such as a `reset`, everything that was asked for is reported as changed."""

    error: MCPError | None = None

    def __init__(self, link: Link, wanted: set[Change], backoff: Backoff) -> None:
        super().__init__(link.subscriptions, wanted)
        self._link = link
        self._uris = {change.uri for change in wanted if change.uri is not None}
        self._backoff = backoff
        self.started = trio.Event()
        self.scope, self.attempt = trio.CancelScope(), trio.CancelScope()

    async def __anext__(self) -> Change:
        try:
            return await super().__anext__()
        except StopAsyncIteration as end:
            raise self.error or end from None

    async def run(self) -> None:
        try:
            with self.scope:
                await self._keep_listening()
        except MCPError as error:
            if not (self._link.closing.is_set() and self.started.is_set()):
                self.error = error
        finally:
            self.close()
            self.started.set()
        with suppress(MCPError):
            await self._link.subscriptions.unsubscribe(self._uris)

    async def _keep_listening(self) -> None:
        link = self._link
        while True:
            connection = await link.ready()
            generation, in_session = link.generation, link.greeting.revision.has_sessions
            try:
                with trio.CancelScope() as self.attempt:
                    return await (self._in_session if in_session else self._by_request)(connection)
            except TransportError as error:
                if isinstance(error, SessionLost):
                    link.replace_session(error, generation)
                if link.generation != generation:
                    continue
                can_retry = error.retryable and self.started.is_set() and not in_session
                if not can_retry or connection.failure or not (delay := self._backoff.next_delay()):
                    raise
                with trio.move_on_after(delay):
                    await link.closing.wait()

    async def _by_request(self, connection: Connection) -> None:
        method = "subscriptions/listen"

        async def receive(notification: codec.Notification) -> None:
            if notification.method == "notifications/subscriptions/acknowledged":
                kind = types.SubscriptionsAcknowledgedNotificationParams
                granted = parse_result(notification.params, kind, method).notifications
                _require(self.wanted, changes.from_filter(granted))
                self._established()
            with suppress(DecodeError):
                if change := changes.read_change(notification):
                    self._report(change)

        outgoing = self._link.prepare(method, {"notifications": changes.to_filter(self.wanted)})
        outgoing.on_message = receive
        await connection.send(outgoing)
        if connection.transport.outlives_server:  # It ends them all in a rolling restart.
            raise TransportError("The server ended the subscription")

    async def _in_session(self, connection: Connection) -> None:
        async with open_nursery() as nursery:
            await nursery.start(connection.transport.watch)
            await self._link.subscriptions.subscribe(self._uris)
            self._established()
            await connection.ended.wait()
            raise connection.failure or AssertionError

    def _established(self) -> None:
        # What was cached while nobody listened may be stale, and no change would say so.
        for change in self.wanted:
            (self._report if self.started.is_set() else self._link.cache.drop_results)(change)
        self._backoff.opened()
        self.started.set()

    def _report(self, change: Change) -> None:
        self._link.cache.invalidate(change)
        self.put(change)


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
