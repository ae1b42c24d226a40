"""Finding out which revision a server speaks."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import trio
from msgspec import Struct

from .. import codec, types
from .._concurrency import open_nursery
from .._protocol.revisions import LEGACY, MODERN, REVISIONS, SERVER_INFO, Revision
from .._stream.pending import Outgoing
from ..errors import (
    HEADER_MISMATCH,
    MISSING_CAPABILITY,
    UNSUPPORTED_VERSION,
    DecodeError,
    HTTPError,
    MCPError,
    ProtocolError,
    RPCError,
)
from .connection import Connection
from .exchange import parse_result, send

if TYPE_CHECKING:
    from .link import Link

T = TypeVar("T")
# Seconds for a probe's answer once `initialize` is refused, and for a second probe's.
_LATE_TIME, _REPEAT_TIME = 2.0, 10.0


class Greeting(Struct):
    revision: Revision
    capabilities: types.ServerCapabilities
    info: types.Implementation | None
    instructions: str | None


class _NotModern(ProtocolError):
    """The probe's answer points to a legacy server, which should be offered `revision`."""

    revision = LEGACY


class Handshake:
    def __init__(self, link: Link, connection: Connection) -> None:
        self._link, self._connection = link, connection

    async def run(self, era: str) -> Greeting:
        self._connection.revision = None
        pinned = {"modern": MODERN, "legacy": LEGACY, **REVISIONS}.get(era)
        greeting = await (self._detect() if pinned is None else self._offer(pinned))
        self._connection.revision = greeting.revision
        if not greeting.revision.modern:
            await self._finish_legacy(greeting)
        return greeting

    async def _offer(self, revision: Revision) -> Greeting:
        return await (self._discover if revision.modern else self._initialize)(revision)

    async def _detect(self) -> Greeting:
        """Probe, and fall back. A slow server may answer the probe after the fallback has begun."""
        probe = _Attempt()
        async with open_nursery() as nursery:
            nursery.start_soon(probe.run, self._discover, MODERN)
            default = self._connection.transport.probe_timeout
            with self._connection.timers.limit(self._link.options.get("probe_timeout", default)):
                await probe.done.wait()
            if isinstance(probe.error, _NotModern):
                greeting = await self._fall_back(probe.error.revision)
            elif probe.done.is_set():
                greeting = probe.unwrap()
            else:
                greeting = await self._race(probe, nursery)
            nursery.cancel_scope.cancel()
        return greeting

    async def _race(self, probe: _Attempt, nursery: trio.Nursery) -> Greeting:
        fallback = _Attempt(also_sets=probe.settled)
        nursery.start_soon(fallback.run, self._fall_back, LEGACY)
        await probe.settled.wait()
        await trio.lowlevel.checkpoint()  # Both answers may have come in one read.
        if isinstance(fallback.error, RPCError):
            # A modern server may refuse `initialize` in any words, and before it answers the probe.
            with self._connection.timers.limit(_LATE_TIME):
                await probe.done.wait()
        if probe.greeting is not None:
            # Some servers turn legacy for good on seeing `initialize`, so ask once more.
            with self._connection.timers.limit(_REPEAT_TIME), suppress(_NotModern):
                return await self._discover(MODERN)
        await fallback.done.wait()
        return fallback.unwrap()

    async def _fall_back(self, revision: Revision) -> Greeting:
        return await self._initialize(revision, may_retry=True)

    async def _discover(self, revision: Revision, may_retry: bool = True) -> Greeting:
        try:
            params = {"_meta": self._link.answers.meta(revision, None)}
            result = await self._ask("server/discover", params, types.DiscoverResult)
        except (RPCError, HTTPError, ProtocolError) as error:
            if isinstance(error, RPCError) and error.code == UNSUPPORTED_VERSION:
                if (shared := _shared(error)).modern and may_retry:
                    return await self._discover(shared, may_retry=False)
                raise _mismatch(_supported(error), None if shared.modern else shared) from None
            if not _points_to_legacy(error):
                raise
            raise _NotModern(f"The server does not speak {revision.version}: {error}") from None
        best = _best(result.supported_versions)
        if best is None or not best.modern:
            raise _mismatch(result.supported_versions, best or LEGACY)
        info = None
        with suppress(DecodeError):
            declared = codec.encode((result.meta or {}).get(SERVER_INFO))
            info = codec.parse(declared, types.Implementation)
        return Greeting(best, result.capabilities, info, result.instructions)

    async def _initialize(self, offered: Revision, may_retry: bool = False) -> Greeting:
        answers = self._link.answers
        declared = offered.client_capabilities(answers.capabilities(None))
        params = types.InitializeRequestParams(offered.version, declared, answers.info)
        try:
            result = await self._ask("initialize", params, types.InitializeResult)
        except RPCError as error:
            if error.code != UNSUPPORTED_VERSION:
                raise
            if not may_retry:
                raise _mismatch(_supported(error)) from None
            return await self._offer(_shared(error))
        revision = REVISIONS.get(result.protocol_version)
        if revision is None or revision.modern:
            raise _mismatch([result.protocol_version])
        return Greeting(revision, result.capabilities, result.server_info, result.instructions)

    async def _finish_legacy(self, greeting: Greeting) -> None:
        await self._connection.transport.notify(codec.Notification("notifications/initialized"))
        if (level := self._link.answers.log_level) and greeting.capabilities.logging is not None:
            with suppress(RPCError):  # Some servers declare logging and cannot set a level.
                await self._ask("logging/setLevel", {"level": level}, types.EmptyResult)

    async def _ask(self, method: str, params: Any, kind: type[T]) -> T:
        outgoing = Outgoing(next(self._link.ids), method, params)
        return parse_result(await send(self._connection, outgoing, None), kind, method)


class _Attempt:
    greeting: Greeting | None = None
    error: MCPError | None = None

    def __init__(self, also_sets: trio.Event | None = None) -> None:
        self.done = trio.Event()
        self.settled = trio.Event() if also_sets is None else also_sets

    async def run(self, step: Any, revision: Revision) -> None:
        try:
            self.greeting = await step(revision)
        except MCPError as error:
            self.error = error
        self.done.set()
        self.settled.set()

    def unwrap(self) -> Greeting:
        if self.greeting is None:
            raise self.error or AssertionError
        return self.greeting


def _points_to_legacy(error: MCPError) -> bool:
    if isinstance(error, HTTPError):
        return 400 <= error.status < 500 and error.status not in (401, 403, 407, 408, 429)
    return getattr(error, "code", None) not in (HEADER_MISMATCH, MISSING_CAPABILITY)


def _supported(error: RPCError) -> list[Any]:
    versions = error.data.get("supported") if isinstance(error.data, dict) else None
    return versions if isinstance(versions, list) else []


def _best(versions: list[Any]) -> Revision | None:
    return next((revision for version, revision in REVISIONS.items() if version in versions), None)


def _shared(error: RPCError) -> Revision:
    if (revision := _best(_supported(error))) is None:
        raise _mismatch(_supported(error)) from None
    return revision


def _mismatch(theirs: list[Any], fallback: Revision | None = None) -> ProtocolError:
    message = (
        f"No protocol revision could be agreed on: the server speaks {theirs!r:.300}, "
        f"and this client {list(REVISIONS)}, as far as `era` allows"
    )
    if fallback is None:
        return ProtocolError(message)
    error = _NotModern(message)
    error.revision = fallback
    return error
