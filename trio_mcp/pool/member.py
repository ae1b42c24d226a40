"""One server, kept connected: restarts with back-off, and listeners that outlive them."""

import math
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import Any, Literal

import trio

from .._backoff import Backoff
from .._concurrency import open_nursery
from .._protocol.changes import Change, ChangeKind, offered
from .._stream.pending import unsent
from ..client.client import Client
from ..client.events import Event, Reader
from ..errors import AuthError, CapabilityError, HTTPError, MCPError, TransportError

State = Literal["starting", "connected", "disconnected", "sign_in_needed", "failed"]
MAX_RESTARTS = 8
# A server that has run for this long has its whole budget of restarts again.
_STEADY = 60.0
# A call waits for a restart that begins within this time, and otherwise fails at once.
_SOON = 1.0


class Member:
    """`prepare(nursery)` runs after each handshake; what it starts lasts until the next loss.

    `client` is one object for good, once the server has first answered.
    """

    client: Client
    error: MCPError = TransportError("The server has not started")

    def __init__(
        self,
        connect: Callable[[], AbstractAsyncContextManager[Client]],
        prepare: Callable[[trio.Nursery], Awaitable[None]],
        report: Callable[[Any, str], None],
        max_restarts: int = MAX_RESTARTS,
    ) -> None:
        self._connect, self._prepare, self._report = connect, prepare, report
        self._restarts = Backoff(max_restarts, _STEADY)
        self.state: State = "starting"
        self.has_connected = self._has_ended = False
        self._changed, self._doubt = trio.Event(), trio.Event()
        self._life, self._pause = trio.CancelScope(), trio.CancelScope()

    async def run(self) -> None:
        events: Reader[Event] | None = None
        try:
            async with AsyncExitStack() as stack:
                while True:
                    try:
                        if events is None:
                            self.client = await stack.enter_async_context(self._connect())
                            events = self.client.events()
                        else:
                            await self.client.reset()
                        await self._live(events)
                    except* (MCPError, ValueError) as group:
                        error = group.exceptions[0]
                        self.error = error if isinstance(error, MCPError) else MCPError(str(error))
                    await self._rest()
        finally:
            self._has_ended = True
            if self.state in ("starting", "connected"):
                self.error = MCPError("The connection to the server was closed")
            self._enter("failed")

    def restart(self) -> None:
        """Start again at once, with a whole budget."""
        if self.state != "starting" and not self._has_ended:
            self._restarts.failures = 0
            self.lost(TransportError("The server was restarted"))
            self._pause.cancel()
            self._enter("starting")

    def lost(self, error: MCPError) -> None:
        if self.state == "connected":
            self.error, self._pause = error, trio.CancelScope()
            self._life.cancel()
            self._enter("starting")

    async def started(self) -> None:
        """Wait for the outcome of the start that is under way, if any."""
        while self.state == "starting":
            await self._changed.wait()

    async def ready(self) -> Client:
        """The client, or the error that says why the server is down."""
        await self.started()
        if self.state == "disconnected" and self._pause.deadline <= trio.current_time() + _SOON:
            await self._changed.wait()
            await self.started()
        if self.state != "connected":
            error = unsent(self.error)
            error.retryable = error.retryable and self.state != "failed"
            raise error
        return self.client

    async def feed(
        self,
        wanted: set[Change],
        put: Callable[[Change], object],
        ended: Callable[[], object] = lambda: None,
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """Pass on changes, across restarts, until the server fails for good.

        It raises only before it has started. After a gap, all that is wanted counts as changed.
        """
        has_begun, backoff = False, Backoff(math.inf, _STEADY)
        while not (has_begun and self.state == "failed"):
            backoff.opened()
            try:
                async with self.client._link.subscriptions.listen(wanted) as changes:
                    for change in wanted if has_begun else ():
                        put(change)
                    if not has_begun:
                        has_begun = True
                        task_status.started()
                    async for change in changes:
                        put(change)
            except MCPError as error:
                if not has_begun:
                    raise
                if isinstance(error, CapabilityError):
                    break
                self.doubt()
            await trio.sleep(backoff.next_delay() or 0)
            while self.state not in ("connected", "failed"):
                await self._changed.wait()
        ended()

    async def follow_lists(
        self, nursery: trio.Nursery, kinds: Iterable[ChangeKind], put: Callable[[Change], object]
    ) -> None:
        """Start to `feed` those of the lists whose changes the server tells of."""
        if wanted := {c for c in map(Change, kinds) if offered(c, self.client.capabilities)}:
            # A server that cannot keep this promise is still of use.
            with suppress(MCPError):
                await nursery.start(self.feed, wanted, put)

    def doubt(self) -> None:
        """A request has failed in a way that suggests that the server is gone."""
        self._doubt.set()

    async def _live(self, events: Reader[Event]) -> None:
        async with open_nursery() as nursery:
            self._life = nursery.cancel_scope
            await self._prepare(nursery)
            self._enter("connected", f"Speaking revision {self.client.protocol_version}")
            self.has_connected = True
            self._restarts.opened()
            nursery.start_soon(self._check_when_in_doubt)
            async for event in events:
                if event.kind == "warning":
                    self._report("warning", event.reason)
                elif event.kind == "disconnected":
                    try:
                        # A session that the client renews by itself is no loss.
                        await self.client._link.ready()
                    except MCPError as error:
                        self.lost(error)
            self.lost(MCPError("The client was closed"))

    async def _check_when_in_doubt(self) -> None:
        """Over HTTP nothing says that a server has died, and a broken stream is only a hint."""
        while True:
            await self._doubt.wait()
            self._doubt = trio.Event()
            try:
                await self.client.ping()
            except MCPError as error:
                # A server that answers with a status is there, and a restart would end its calls.
                if isinstance(error, TransportError | AuthError) and type(error) is not HTTPError:
                    self.lost(error)

    async def _rest(self) -> None:
        """Report the loss, and wait until the next start is due or is asked for."""
        reason, is_asked_for = str(self.error), self._pause.cancel_called
        with trio.CancelScope() as self._pause:
            if is_asked_for:
                self._report("disconnected", reason)
                self._pause.cancel()
            elif isinstance(self.error, AuthError):
                self._enter("sign_in_needed", reason)
            elif self.error.retryable and (delay := self._restarts.next_delay()):
                self._pause.relative_deadline = delay
                self._enter("disconnected", reason)
            else:
                self._report("disconnected", reason)
                self._enter("failed", reason)
            await trio.sleep_forever()
        self._pause = trio.CancelScope()
        self._enter("starting")

    def _enter(self, state: State, reason: str | None = None) -> None:
        self.state = state
        self._changed.set()
        self._changed = trio.Event()
        if reason is not None:
            self._report(state, reason)


def summary(error: MCPError) -> str:
    """An error without the server's stderr, which is not for its callers to see."""
    return str(error).partition(". Its stderr")[0]
