"""Finding out which revision a server speaks, and what it can do."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import trio
from msgspec import Struct

from .. import codec, errors, types
from .._concurrency import open_nursery
from .._protocol.capabilities import FOR_METHOD, has
from .._protocol.revisions import LEGACY, MODERN, REVISIONS, SERVER_INFO, Revision
from .._stream.pending import Outgoing
from ..errors import DecodeError, HTTPError, MCPError, ProtocolError, RPCError, TransportError
from .connection import Connection
from .exchange import lacking, parse_result

CONNECT_TIMEOUT = 120.0
# Seconds for a probe's answer once `initialize` is refused, and for a second probe's.
_LATE_TIME, _REPEAT_TIME = 2.0, 10.0


class Greeting(Struct):
    revision: Revision
    capabilities: types.ServerCapabilities
    info: types.Implementation | None
    instructions: str | None

    def require(self, method: str) -> None:
        """Raise `CapabilityError` if the server has not declared what `method` needs."""
        needed = FOR_METHOD.get(method)
        is_declarable = needed != "completions" or self.revision.declares_completions
        if needed and is_declarable and not has(self.capabilities, needed):
            raise lacking(needed)


class _NotModern(ProtocolError):
    """The probe's answer points to a legacy server, which should be offered `revision`."""

    def __init__(self, message: str, revision: Revision) -> None:
        super().__init__(message)
        self.revision = revision


class _Attempt:
    """A handshake in a task of its own. The first of them to be done sets `settled`."""

    outcome: Greeting | MCPError = MCPError("The server has not answered yet")

    def __init__(self, settled: trio.Event) -> None:
        self.settled, self.done = settled, trio.Event()

    async def run(self, handshake: Callable[[], Awaitable[Greeting]]) -> None:
        try:
            self.outcome = await handshake()
        except MCPError as error:
            self.outcome = error
        self.done.set()
        self.settled.set()


async def greet(connection: Connection, era: str) -> Greeting:
    """One whole handshake. `era` is as in the option of that name."""
    connection.revision = None
    pinned = {"modern": MODERN, "legacy": LEGACY, **REVISIONS}.get(era)
    timeout = connection.options.get("connect_timeout", CONNECT_TIMEOUT)
    with connection.timers.limit(timeout):
        greeting = await (_detect(connection) if pinned is None else _offer(connection, pinned))
        connection.revision = greeting.revision
        if not greeting.revision.modern:
            await connection.transport.notify(codec.Notification("notifications/initialized"))
            if (level := connection.answers.log_level) and has(greeting.capabilities, "logging"):
                with suppress(RPCError):  # Some servers declare logging and cannot set a level.
                    await _ask(connection, "logging/setLevel", {"level": level}, types.EmptyResult)
        return greeting
    raise TransportError(f"The server did not answer within {timeout:g} s (connect_timeout)")


async def _detect(connection: Connection) -> Greeting:
    """Probe, and fall back. A slow server may answer the probe after the fallback has begun."""
    probe = _Attempt(trio.Event())
    timeout = connection.options.get("probe_timeout", connection.transport.probe_timeout)
    async with open_nursery() as nursery:
        nursery.start_soon(probe.run, partial(_discover, connection, MODERN))
        with connection.timers.limit(timeout):
            await probe.done.wait()
        if isinstance(probe.outcome, _NotModern):
            return await _initialize(connection, probe.outcome.revision, may_retry=True)
        outcome = probe.outcome if probe.done.is_set() else await _race(connection, probe, nursery)
        nursery.cancel_scope.cancel()
    if isinstance(outcome, MCPError):
        raise outcome
    return outcome


async def _race(
    connection: Connection, probe: _Attempt, nursery: trio.Nursery
) -> Greeting | MCPError:
    fallback = _Attempt(probe.settled)
    nursery.start_soon(fallback.run, partial(_initialize, connection, LEGACY, may_retry=True))
    await probe.settled.wait()
    await trio.lowlevel.checkpoint()  # Both answers may have come in one read.
    if isinstance(fallback.outcome, RPCError):
        # A modern server may refuse `initialize` in any words, and before it answers the probe.
        with connection.timers.limit(_LATE_TIME):
            await probe.done.wait()
    if isinstance(probe.outcome, Greeting):
        # Some servers turn legacy for good on seeing `initialize`, so ask once more.
        with connection.timers.limit(_REPEAT_TIME), suppress(_NotModern):
            return await _discover(connection, MODERN)
    await fallback.done.wait()
    return fallback.outcome


async def _offer(connection: Connection, revision: Revision) -> Greeting:
    return await (_discover if revision.modern else _initialize)(connection, revision)


async def _discover(connection: Connection, offered: Revision, may_retry: bool = True) -> Greeting:
    params = {"_meta": connection.answers.meta(offered, None)}
    try:
        result = await _ask(connection, "server/discover", params, types.DiscoverResult)
    except (RPCError, HTTPError, ProtocolError) as error:
        if (theirs := _supported(error)) is None:
            if not _points_to_legacy(error):
                raise
            message = f"The server does not speak {offered.version}: {error}"
            raise _NotModern(message, LEGACY) from None
        if (shared := _best(theirs)) and not shared.modern:
            raise _NotModern(_mismatch(theirs), shared) from None
        if shared and may_retry:
            return await _discover(connection, shared, may_retry=False)
        raise ProtocolError(_mismatch(theirs)) from None
    if not (best := _best(result.supported_versions) or LEGACY).modern:
        raise _NotModern(_mismatch(result.supported_versions), best)
    info = None
    with suppress(DecodeError):
        info = codec.parse(codec.encode((result.meta or {}).get(SERVER_INFO)), types.Implementation)
    return Greeting(best, result.capabilities, info, result.instructions)


async def _initialize(
    connection: Connection, offered: Revision, may_retry: bool = False
) -> Greeting:
    declared = offered.client_capabilities(connection.answers.capabilities(None))
    params = types.InitializeRequestParams(offered.version, declared, connection.answers.info)
    try:
        result = await _ask(connection, "initialize", params, types.InitializeResult)
    except RPCError as error:
        if (theirs := _supported(error)) is None:
            raise
        if may_retry and (shared := _best(theirs)):
            return await _offer(connection, shared)
        raise ProtocolError(_mismatch(theirs)) from None
    revision = REVISIONS.get(result.protocol_version)
    if revision is None or revision.modern:
        raise ProtocolError(_mismatch([result.protocol_version]))
    return Greeting(revision, result.capabilities, result.server_info, result.instructions)


async def _ask[T](connection: Connection, method: str, params: Any, kind: type[T]) -> T:
    result = await connection.send(Outgoing(next(connection.ids), method, params))
    return parse_result(result, kind, method)


def _points_to_legacy(error: MCPError) -> bool:
    if isinstance(error, HTTPError):
        return 400 <= error.status < 500 and error.status not in (401, 403, 407, 408, 429)
    return getattr(error, "code", None) not in (errors.HEADER_MISMATCH, errors.MISSING_CAPABILITY)


def _supported(error: MCPError) -> list[Any] | None:
    """The server's versions if `error` refuses ours, and else `None`."""
    if not isinstance(error, RPCError) or error.code != errors.UNSUPPORTED_VERSION:
        return None
    versions = error.data.get("supported") if isinstance(error.data, dict) else None
    return versions if isinstance(versions, list) else []


def _best(versions: list[Any]) -> Revision | None:
    return next((revision for version, revision in REVISIONS.items() if version in versions), None)


def _mismatch(theirs: list[Any]) -> str:
    return (
        f"No protocol revision could be agreed on: the server speaks {theirs!r:.300}, "
        f"and this client {list(REVISIONS)}, as far as `era` allows"
    )
