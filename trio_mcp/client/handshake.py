"""Finding out which revision a server speaks."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import trio
from msgspec import Struct

from .. import codec, types
from .._concurrency import open_nursery
from .._protocol.revisions import LEGACY, MODERN, REVISIONS, SERVER_INFO, Revision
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
PROBE_TIMEOUT = 2.0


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
        if pinned is None:
            greeting = await self._detect()
        else:
            greeting = await (self._discover(pinned) if pinned.modern else self._initialize(pinned))
        self._connection.revision = greeting.revision
        if not greeting.revision.modern:
            await self._finish_legacy(greeting)
        return greeting

    async def _detect(self) -> Greeting:
        """Probe, and fall back. A slow server may answer the probe after the fallback has begun."""
        probe = _Attempt()
        async with open_nursery() as nursery:
            nursery.start_soon(probe.run, self._discover, MODERN)
            timeout = self._link.options.get("probe_timeout", PROBE_TIMEOUT)
            with self._connection.timers.limit(timeout):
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
            with self._connection.timers.limit(PROBE_TIMEOUT):
                await probe.done.wait()
        if probe.greeting is not None:
            # Some servers turn legacy for good on seeing `initialize`, so ask once more.
            with self._connection.timers.limit(5 * PROBE_TIMEOUT), suppress(_NotModern):
                return await self._discover(MODERN)
        await fallback.done.wait()
        return fallback.unwrap()

    async def _fall_back(self, revision: Revision) -> Greeting:
        try:
            return await self._request_initialize(revision)
        except RPCError as error:
            if error.code != UNSUPPORTED_VERSION:
                raise
            shared = _shared(error)
        return await (self._discover(shared) if shared.modern else self._initialize(shared))

    async def _discover(self, revision: Revision, may_retry: bool = True) -> Greeting:
        try:
            params = {"_meta": self._link.meta_for(revision, None)}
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
            info = codec.parse(
                codec.encode((result.meta or {}).get(SERVER_INFO)), types.Implementation
            )
        return Greeting(best, result.capabilities, info, result.instructions)

    async def _initialize(self, revision: Revision) -> Greeting:
        try:
            return await self._request_initialize(revision)
        except RPCError as error:
            if error.code == UNSUPPORTED_VERSION:
                raise _mismatch(_supported(error)) from None
            raise

    async def _request_initialize(self, offered: Revision) -> Greeting:
        declared = offered.client_capabilities(self._link.answers.capabilities(None))
        params = types.InitializeRequestParams(offered.version, declared, self._link.info)
        result = await self._ask("initialize", params, types.InitializeResult)
        revision = REVISIONS.get(result.protocol_version)
        if revision is None or revision.modern:
            raise _mismatch([result.protocol_version])
        return Greeting(revision, result.capabilities, result.server_info, result.instructions)

    async def _finish_legacy(self, greeting: Greeting) -> None:
        connection, options = self._connection, self._link.options
        await connection.transport.notify(codec.Notification("notifications/initialized"))
        if "on_log" in options and greeting.capabilities.logging is not None:
            with suppress(RPCError):  # Some servers declare logging and cannot set a level.
                level = {"level": options.get("log_level", "info")}
                await self._ask("logging/setLevel", level, types.EmptyResult)

    async def _ask(self, method: str, params: Any, kind: type[T]) -> T:
        outgoing = self._link.outgoing(method, params)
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
