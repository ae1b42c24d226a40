"""A client's tie to its server over time: connections, handshakes, and sending again."""

from collections.abc import Awaitable, Callable
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import trio
from msgspec import Raw

from .. import codec, types
from .._protocol.revisions import LISTS
from .._stream.pending import Outgoing, unsent
from ..errors import HEADER_MISMATCH, HTTPError, MCPError, RemoteError, TransportError
from .answers import Answers
from .cache import Cache
from .connection import Connection, Silence
from .events import Event, History
from .exchange import PLAIN, Caller, parse_result
from .handshake import Greeting, greet
from .held import Held
from .listening import Subscriptions
from .options import Options
from .targets import Given, Stdio
from .transport import Opener, SessionLost, Transport
lazy from .._protocol.tracing import Tracer

_READS = LISTS | {"resources/read", "tasks/get"}


class Link:
    """It is ready from the end of a handshake until the next begins or the connection ends."""

    #: These four are from the last handshake that succeeded.
    greeting: Greeting
    transport: Transport
    held: Held
    _meta: Raw | None
    #: Lists the tools anew, so that the cache knows their headers. `Client` provides it.
    relist: Callable[[], Awaitable[object]]
    _tracer: Tracer | None = None

    def __init__(
        self, target: Opener, nursery: trio.Nursery, options: Options, answers: Answers
    ) -> None:
        self._target, self._options, self.answers = target, options, answers
        self._nursery, self._context = nursery, copy_context()
        self.events: History[Event] = History()
        self.cache = Cache()
        self.subscriptions = Subscriptions(self)
        self.connection = Connection(
            options, answers, count(1), self.events, self.subscriptions.changed, self._ended
        )
        #: Counts handshakes, so that a caller can tell whether one came after its request.
        self.generation = 0
        self.sent = self.in_flight = 0
        self.is_ready = False
        #: Begins again the last handshake, if that failed and another may succeed.
        self._retry: Callable[[], None] | None = None
        #: Why the link is not ready, or last was not.
        self._failure: MCPError = TransportError("The client is not connected")
        self.closing = trio.Event()
        self._handshake: trio.Event | None = None
        self._idle_timeout = options.get("idle_timeout")
        self._hears_all = bool(options.keys() & {"on_log", "on_notification"})
        if provider := options.get("trace"):
            self._tracer = Tracer(provider)

    async def ready(self) -> Connection:
        """The connection, once any handshake under way has ended."""
        if self._retry is not None:
            self._retry()
        while self._handshake is not None:
            await self._handshake.wait()
        if not self.is_ready:
            raise unsent(self._failure)
        return self.connection

    def start_soon(self, function: Callable[..., Awaitable[object]], *args: Any) -> None:
        """Start work that is no caller's, and so must not see a caller's context variables."""
        self._context.run(self._nursery.start_soon, function, *args)

    def renew(self, reason: str, *, reopen: bool) -> None:
        """Begin a handshake, unless one is under way. It is no caller's, so none can cancel it."""
        if self._handshake is None and not self.closing.is_set():
            self._handshake = trio.Event()
            self.generation += 1
            self._disconnected(TransportError(reason))
            self.subscriptions.interrupt()
            self.start_soon(self._renew, reason, reopen, self._handshake)

    def replace_session(self, error: SessionLost, generation: int) -> None:
        """Begin a handshake, unless one has begun since `generation`, which met with `error`."""
        if self.generation == generation:
            self.renew(str(error), reopen=False)

    @trio.lowlevel.enable_ki_protection  # Half done, it would leave the connection shielded.
    def close(self) -> None:
        if not self.closing.is_set():
            self.closing.set()
            failure = TransportError("The client was closed")
            failure.retryable = False
            self._disconnected(failure)
            self.events.close()
            self.connection.end(failure)

    def prepare(self, method: str, params: types.JSONObject, caller: Caller = PLAIN) -> Outgoing:
        id = next(self.connection.ids)
        # Progress is also what shows that a slow call is not an idle one.
        wants_progress = self._idle_timeout is not None or caller.on_progress
        if not (wants_progress or "_meta" in params or caller.forward_to):
            meta: Any = self._meta
        else:
            meta = dict(params.get("_meta") or {})
            if wants_progress:
                meta["progressToken"] = id
            if not (revision := self.greeting.revision).has_sessions:
                meta |= self.answers.meta(revision, caller.forward_to)
        outgoing = Outgoing(id, method, {**params, "_meta": meta} if meta else params)
        if method == "tools/call" and (known := self.cache.tools.get(params.get("name", ""))):
            outgoing.bindings = known.bindings
        if caller is not PLAIN or self._hears_all:
            outgoing.on_message = partial(caller.receive, self.connection)
            outgoing.headers, outgoing.forward_to = caller.headers, caller.forward_to
        return outgoing

    async def request(self, method: str, params: types.JSONObject, caller: Caller = PLAIN) -> Raw:
        """Send a request, and send it again where that is safe and can help."""
        await trio.lowlevel.checkpoint_if_cancelled()
        may_retry = may_relist = True
        while True:
            connection = self.connection if self.is_ready else await self.ready()
            generation = self.generation
            self.sent += 1
            self.in_flight += 1
            try:
                if self._tracer is not None:
                    return await self._send_traced(self._tracer, method, params, caller)
                outgoing = self.prepare(method, params, caller)
                return await connection.send(outgoing, self._idle_timeout)
            except RemoteError as error:
                # Headers that mirror arguments can be missing only if we did not know the tool.
                if not (may_relist and error.code == HEADER_MISMATCH and method == "tools/call"):
                    raise
                may_relist = False
                await self.relist()
            except TransportError as error:
                if isinstance(error, SessionLost) and not error.may_have_run:
                    self.replace_session(error, generation)
                elif connection.failure or not _is_broken_read(error, method, params):
                    raise
                if not may_retry:
                    raise
                may_retry = False
            finally:
                self.in_flight -= 1

    async def _send_traced(
        self, tracer: Tracer, method: str, params: types.JSONObject, caller: Caller
    ) -> Raw:
        name = params.get("name", params.get("uri"))
        with tracer.span(method, name, self.greeting.revision.version) as span:
            meta = {**(params.get("_meta") or {}), **span.carrier()}
            outgoing = self.prepare(method, {**params, "_meta": meta} if meta else params, caller)
            span.set_request_id(outgoing.id)
            result = await self.connection.send(outgoing, self._idle_timeout)
            fields = parse_result(result, dict[str, Raw], method) if method == "tools/call" else {}
            if fields.get("isError") == Raw(b"true"):
                span.tool_failed()
            return result

    async def _renew(self, reason: str, reopen: bool, done: trio.Event) -> None:
        try:
            self._connected(await self._connect(reason, reopen))
        except Exception as error:
            # Any other comes from the user's own auth flow or transport.
            failure = error if isinstance(error, MCPError) else self.connection.end(error)
            if not self.closing.is_set():
                self._failure = failure
                self.events.add(Event("disconnected", str(failure)))
        finally:
            # A server that is away just now may be back for the next call.
            has_failed = self.generation > 1 and not (self.is_ready or self.connection.failure)
            may_retry = has_failed and (not reopen or self.transport.outlives_server)
            self._retry = partial(self.renew, reason, reopen=reopen) if may_retry else None
            self._handshake = None
            done.set()

    async def _connect(self, reason: str, reopen: bool) -> Greeting:
        if self.generation > 1 and (not reopen or isinstance(self._target, Given)):
            return await greet(self.connection, self.greeting.revision.version)
        era = self._options.get("era", "auto")
        try:
            return await self._open(reason, era)
        except TransportError:
            if not (era == "auto" and isinstance(self._target, Stdio) and self.connection.failure):
                raise
            # Some legacy servers exit on the probe, or on the line after it.
            return await self._open(reason, "legacy")

    async def _open(self, reason: str, era: str) -> Greeting:
        if self.connection.opened.is_set():
            self.connection.end(TransportError(reason))
            await self.connection.closed.wait()
            if self.closing.is_set():
                raise self._failure
            self.connection = replace(self.connection)  # a new one, with the same fields
        self.start_soon(self.connection.run, self._target)
        await self.connection.opened.wait()
        if self.connection.failure is not None:
            raise self.connection.failure
        return await greet(self.connection, era)

    def _connected(self, greeting: Greeting) -> None:
        connection, revision = self.connection, greeting.revision
        if connection.failure is not None:
            raise connection.failure
        self.greeting, self.transport = greeting, connection.transport
        meta = self.answers.meta(revision, None)
        self._meta = None if revision.has_sessions else Raw(codec.encode(meta))
        self.held = Held(connection, greeting.capabilities, self.prepare)
        connection.release = self.held.release
        self.cache.clear()
        self.is_ready = True
        self.events.add(Event("connected", f"Speaking revision {revision.version}"))
        callbacks = self._options.keys() & {"on_elicit", "on_sample", "roots"} or self._hears_all
        if callbacks and revision.has_sessions:
            connection.will_watch = True
            connection.nursery.start_soon(self._watch, connection, self.generation)

    def _ended(self, failure: TransportError) -> None:
        if self.is_ready:  # Else a handshake reports it, or the link is closing.
            self._disconnected(failure)

    def _disconnected(self, failure: TransportError) -> None:
        self._failure = failure
        if self.is_ready:
            self.is_ready = False
            self.held.interrupt(failure)
            self.events.add(Event("disconnected", str(failure)))

    async def _watch(self, connection: Connection, generation: int) -> None:
        """For the callbacks. It ends with its session."""
        connection.will_watch = False
        try:
            await connection.transport.watch(trio.TASK_STATUS_IGNORED)
        except SessionLost as error:
            self.replace_session(error, generation)
        except MCPError:
            pass  # A server need not offer this way. What belongs to a request arrives with it.


def _is_broken_read(error: TransportError, method: str, params: types.JSONObject) -> bool:
    broke = error.may_have_run and not isinstance(error, HTTPError | Silence)
    # A retry that carries answers would find its state spent.
    return broke and method in _READS and "requestState" not in params
