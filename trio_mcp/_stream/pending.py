"""Requests that we sent over a shared channel, waiting for their answers."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from copy import copy
from typing import Any

import msgspec
import trio
from trio.lowlevel import Abort, current_task, reschedule, wait_task_rescheduled

from .. import codec, types
from .._protocol.finite import refuse_non_finite
from .._protocol.headers import Bindings
from .._protocol.revisions import SUBSCRIPTION_ID
from ..errors import MCPError, TransportError

Answer = codec.Response | codec.ErrorResponse
# Notifications waiting for one slow caller. Past this, the newest takes the place of the last.
MAX_INBOX = 100_000
# Cancelled requests whose late answers are still looked at.
_REMEMBERED = 1000
_NEVER_CANCELLED = ("initialize", "server/discover")


class Outgoing:
    """One request, as the side that waits sees it. `on_message` runs in the waiting task."""

    on_message: Callable[[codec.Notification], Awaitable[None]] | None = None
    # For transports that have headers: the caller's own, and those that mirror a tool's arguments.
    headers: Mapping[str, str] = frozendict()
    bindings: Bindings = frozendict()
    # The `Context` that the server's questions about this request are passed on to.
    forward_to: Any = None

    _inbox: deque[codec.Notification] | None = None
    _outcome: Answer | MCPError | None = None
    _task: trio.lowlevel.Task | None = None

    def __init__(self, id: int, method: str, params: Any) -> None:
        self.id = id
        self.method = method
        self.params = params
        self.data = codec.encode(codec.Request(id, method, params))
        refuse_non_finite(params, self.data, "params")

    @property
    def is_subscription(self) -> bool:
        return self.method == "subscriptions/listen"

    def cancellation(self) -> bytes | None:
        """The notice that withdraws the request, unless it is a handshake."""
        if self.method in _NEVER_CANCELLED:
            return None
        return codec.encode(codec.Notification("notifications/cancelled", {"requestId": self.id}))

    def deliver(self, notification: codec.Notification) -> None:
        if self._inbox is None:
            self._inbox = deque()
        elif len(self._inbox) >= MAX_INBOX:
            self._inbox.pop()
        self._inbox.append(notification)
        self._wake()

    def take_back(self, method: str) -> list[codec.Notification]:
        """Remove the notifications of one kind that were delivered and are still unread."""
        unread = self._inbox or ()
        self._inbox = deque(n for n in unread if n.method != method)
        return [n for n in unread if n.method == method]

    def _wake(self) -> None:
        if (task := self._task) is not None:
            self._task = None
            reschedule(task)

    def _abort(self, _: object) -> Abort:
        self._task = None
        return Abort.SUCCEEDED


class _Address(msgspec.Struct, rename="camel"):
    progress_token: Any = None
    request_id: Any = None
    meta: types.JSONObject | None = msgspec.field(default=None, name="_meta")


class Pending:
    """Our ids are integers, and serve as progress tokens and subscription ids too."""

    def __init__(self) -> None:
        #: Hears of each result that crossed its cancellation.
        self.on_unclaimed: Callable[[Any], object] = lambda result: None
        self.on_withdrawn: Callable[[Outgoing], object] = lambda outgoing: None
        self._withdrawn: deque[int] = deque(maxlen=_REMEMBERED)
        self.waiting: dict[int, Outgoing] = {}
        self.failure: TransportError | None = None

    async def wait(self, outgoing: Outgoing, post: Callable[[bytes], None]) -> Answer:
        """Send a request with `post` and wait. If the caller leaves first, post the notice."""
        if self.failure is not None:
            raise unsent(self.failure)
        self.waiting[outgoing.id] = outgoing
        try:
            post(outgoing.data)
            while True:
                if outgoing._inbox:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    notification = outgoing._inbox.popleft()
                    if outgoing.on_message is not None:
                        await outgoing.on_message(notification)
                elif (outcome := outgoing._outcome) is None:
                    outgoing._task = current_task()
                    await wait_task_rescheduled(outgoing._abort)
                elif isinstance(outcome, MCPError):
                    raise outcome
                else:
                    return outcome
        except BaseException:
            if self.waiting.pop(outgoing.id, None):
                self.withdraw(outgoing, post)
            elif isinstance(outgoing._outcome, codec.Response):
                self.on_unclaimed(outgoing._outcome.result)
            raise

    def withdraw(self, outgoing: Outgoing, post: Callable[[bytes], None]) -> None:
        """Tell the other side that nobody will take the answer."""
        if notice := outgoing.cancellation():
            self._withdrawn.append(outgoing.id)
            self.on_withdrawn(outgoing)
            post(notice)

    def calls(self) -> Iterator[Outgoing]:
        """The requests that wait, apart from subscriptions."""
        return (o for o in self.waiting.values() if not o.is_subscription)

    def find(self, id: object) -> Outgoing | None:
        # Some peers turn the id 3 into "3".
        if isinstance(id, str) and len(id) < 20 and id.isascii() and id.isdecimal():
            id = int(id)
        return self.waiting.get(id) if type(id) is int else None

    def finish(self, id: object, outcome: Answer | MCPError) -> bool:
        """End the wait for `id`, if there is one: a late or second answer is dropped."""
        if (outgoing := self.find(id)) is None:
            if type(id) is int and id in self._withdrawn and isinstance(outcome, codec.Response):
                self._withdrawn.remove(id)
                self.on_unclaimed(outcome.result)
            return False
        del self.waiting[outgoing.id]
        outgoing._outcome = outcome
        outgoing._wake()
        return True

    def route(self, notification: codec.Notification) -> bool:
        """Pass on a notification that names a request, and say whether it named one."""
        address = codec.parse(notification.params, _Address)
        if notification.method == "notifications/cancelled":
            # This is how a modern server may end a subscription.
            outgoing = self.find(address.request_id)
            if outgoing and outgoing.is_subscription:
                self.finish(outgoing.id, codec.Response(outgoing.id, b"{}"))
            return True
        id = address.progress_token
        if notification.method != "notifications/progress":
            id = (address.meta or {}).get(SUBSCRIPTION_ID)
        if outgoing := self.find(id):
            outgoing.deliver(notification)
        return id is not None

    def fail(self, error: TransportError) -> None:
        """Fail every request, now and from now on."""
        self.failure = self.failure or error
        for id in list(self.waiting):
            self.finish(id, copy(error))


def unsent(failure: MCPError) -> MCPError:
    """A connection's failure, for a request that came too late to be sent."""
    error = copy(failure)
    if isinstance(error, TransportError):
        error.may_have_run = False
    return error
