"""One server, kept connected: restarts with back-off, and listeners that outlive them."""

import math
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass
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
Prepare = Callable[[trio.Nursery], Awaitable[None]]
MAX_RESTARTS = 8
# A server that has run for this long has its whole budget of restarts again.
_STEADY = 60.0
# A call waits for a restart that begins within this time, and otherwise fails at once.
_SOON = 1.0


@dataclass(eq=False, repr=False)
class Member:
    """`report(kind, reason)` hears of its events.

    `client` is one object for good, once the server has first answered.
    """

    connect: Callable[[], AbstractAsyncContextManager[Client]]
    report: Callable[[Any, str], None]
    max_restarts: int

    def __post_init__(self) -> None:
        self.state: State = "starting"
        self.error: MCPError = TransportError("The server has not started")
        self._has_ended = False
        self._restarts = Backoff(self.max_restarts, _STEADY)
        self._changed, self._doubt = trio.lowlevel.ParkingLot(), trio.Event()
        # The present connection, and the pause that follows it. To cancel that asks for a restart.
        self._life, self._pause = trio.CancelScope(), trio.CancelScope()

    async def run(self, prepare: Prepare) -> None:
        """`prepare(nursery)` runs after each handshake. What it starts ends with the next loss."""
        events: Reader[Event] | None = None
        try:
            async with AsyncExitStack() as stack:
                while True:
                    try:
                        if events is None:
                            self.client = await stack.enter_async_context(self.connect())
                            events = self.client.events()
                        else:
                            await self.client.reset()
                        await self._live(prepare, events)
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
            self._lost(TransportError("The server was restarted"))
            self._pause.cancel()
            self._enter("starting")

    async def started(self) -> None:
        """Wait for the outcome of the start that is under way, if any."""
        while self.state == "starting":
            await self._changed.park()

    async def ready(self) -> Client:
        """The client, or the error that says why the server is down."""
        await self.started()
        if self.state == "disconnected" and self._pause.deadline <= trio.current_time() + _SOON:
            await self._changed.park()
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
                # No tries of its own, which would keep a server's end from us meanwhile.
                async with self.client._link.subscriptions.listen(wanted, Backoff(0)) as changes:
                    for change in wanted if has_begun else ():
                        self.client._link.cache.invalidate(change)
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
                await self._changed.park()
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

    def _lost(self, error: MCPError) -> None:
        if self.state == "connected":
            self.error = error
            self._life.cancel()
            self._enter("starting")

    async def _live(self, prepare: Prepare, events: Reader[Event]) -> None:
        async with open_nursery() as nursery:
            self._life = nursery.cancel_scope
            await prepare(nursery)
            self._enter("connected", f"Speaking revision {self.client.protocol_version}")
            self._restarts.opened()
            nursery.start_soon(self._check_when_in_doubt)
            async for event in events:
                if event.kind == "warning":
                    self.report("warning", event.reason)
                elif event.kind == "disconnected":
                    try:
                        # A session that the client renews by itself is no loss.
                        await self.client._link.ready()
                    except MCPError as error:
                        self._lost(error)
            self._lost(MCPError("The client was closed"))

    async def _check_when_in_doubt(self) -> None:
        """Over HTTP nothing says that a server has died, and a broken stream is only a hint."""
        while True:
            await self._doubt.wait()
            self._doubt = trio.Event()
            if error := await self._find_loss():
                while isinstance(error, TransportError) and self._is_busy():  # noqa: ASYNC110
                    await trio.sleep(_SOON)  # An event would cost every call.
                self._lost(error)

    async def _find_loss(self) -> MCPError | None:
        try:
            await self.client.ping()
        except MCPError as error:
            # A server that answers with a status is there, and a restart would end its calls.
            if isinstance(error, TransportError | AuthError) and type(error) is not HTTPError:
                return error
        return None

    def _is_busy(self) -> bool:
        """Whether a restart would end calls that a stopping server, or its heir, can finish."""
        link = self.client._link
        return link.transport.outlives_server and bool(link.in_flight or link.held.attended)

    async def _rest(self) -> None:
        """Report the loss, and wait until the next start is due or is asked for."""
        reason = str(self.error)
        with self._pause:
            if self._pause.cancel_called:
                self.report("disconnected", reason)
            elif isinstance(self.error, AuthError):
                self._enter("sign_in_needed", reason)
            elif self.error.retryable and (delay := self._restarts.next_delay()):
                self._pause.relative_deadline = delay
                self._enter("disconnected", reason)
            else:
                self._give_up(reason)
            await trio.sleep_forever()
        self._pause = trio.CancelScope()
        self._enter("starting")

    def _give_up(self, reason: str) -> None:
        self.report("disconnected", reason)
        self._enter("failed", reason)

    def _enter(self, state: State, reason: str | None = None) -> None:
        self.state = state
        self._changed.unpark_all()
        if reason is not None:
            self.report(state, reason)


def summary(error: MCPError) -> str:
    """An error without the server's stderr, which is not for its callers to see."""
    return str(error).partition(". Its stderr")[0]
