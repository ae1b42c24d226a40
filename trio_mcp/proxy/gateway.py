"""The servers of a pool, published as one."""

import math
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any

import trio
from msgspec.structs import replace

from .. import types
from .._concurrency import logger, open_nursery
from .._version import __version__
from ..client.listing import LISTINGS
from ..errors import CapabilityError, InvalidParamsError, MCPError
from ..pool.member import Member
from ..pool.pool import Pool
from ..server import calls
from ..server.context import RequestContext
from ..server.server import Server
from .front import Front, passed_on

# Seconds for which one slow server may hold up what is gathered from several.
_PATIENCE = 5.0
# It is then asked for its list once more in the background, for this long.
_LATE_LISTING_TIME = 120.0
_SERVER = "trio-mcp/server"


class Gateway(Front):
    """Tools and prompts get their server's prefix. Resources keep their URIs."""

    def __init__(self, opening: AbstractAsyncContextManager[Pool], **options: Any) -> None:
        """`opening` is entered when the server runs, which it can therefore do only once."""
        super().__init__("trio-mcp gateway", version=__version__, lifespan=self._open, **options)
        self._opening = opening
        #: By kind and server, what that server last listed.
        self._listed: dict[str, dict[Member, list[Any]]] = {kind: {} for kind in LISTINGS}
        self._late: set[tuple[str, str]] = set()
        #: The end of the next look at the lists, while that has not begun.
        self._surveyed: trio.Event | None = None
        self._surveying = trio.Lock()
        #: By server, the URIs that it lists, and how those and its templates begin.
        self._uris: dict[Member, set[str]] = {}
        self._starts: dict[Member, set[str]] = {}
        for kind in ("prompts", "resources", "resource_templates"):
            self.methods[LISTINGS[kind].method] = partial(self._list, kind)
        for method in ("prompts/get", "resources/read", "completion/complete"):
            self.methods[method] = self._forward

    @asynccontextmanager
    async def _open(self, _: Server) -> AsyncIterator[None]:
        async with self._opening as self._pool, open_nursery() as nursery:
            self.tools = self._pool.toolbox
            self.tools.watchers.append(partial(self.list_changed, "tools"))
            self.list_changed("tools")
            self._nursery = nursery
            nursery.start_soon(self._follow, nursery)
            self._describe()
            yield
            nursery.cancel_scope.cancel()

    def _describe(self) -> None:
        self.instructions = self.tools.instructions or None

    async def _follow(self, nursery: trio.Nursery) -> None:
        followed: set[str] = set()
        async for event in self._pool.events():
            if event.kind in ("connected", "disconnected"):
                self._describe()
                self.list_changed("prompts")
                self.list_changed("resources")
            if event.kind == "failed":
                followed.discard(event.server)
            elif event.kind == "connected" and event.server not in followed:
                followed.add(event.server)
                follow = self._pool._members[event.server].follow_lists
                nursery.start_soon(follow, nursery, ("prompts", "resources"), self.runtimes.publish)

    async def _gather(self, kind: str) -> None:
        """Ask each server. One that is slow or fails is left with what it listed before."""

        async def ask(name: str) -> None:
            with trio.move_on_after(_PATIENCE) as scope:
                await self._ask(kind, name)
            if scope.cancelled_caught and (kind, name) not in self._late:
                self._late.add((kind, name))
                self._nursery.start_soon(ask_again, name)

        async def ask_again(name: str) -> None:
            member, listed = self._pool._members[name], self._listed[kind]
            before = listed.get(member)
            with trio.move_on_after(_LATE_LISTING_TIME):
                await self._ask(kind, name, is_late=True)
            if listed.get(member) != before:
                self.list_changed("prompts" if kind == "prompts" else "resources")
            self._late.remove((kind, name))

        async with open_nursery() as nursery:
            for name, member in self._pool._members.items():
                if member.state == "connected":
                    nursery.start_soon(ask, name)

    async def _ask(self, kind: str, name: str, is_late: bool = False) -> None:
        member, listed = self._pool._members[name], self._listed[kind]
        before = listed.get(member)
        try:
            with suppress(CapabilityError):
                entries = await getattr(member.client, f"list_{kind}")()
                if not is_late or listed.get(member) is before:  # Else a newer answer has come.
                    listed[member] = entries
                    self._index(member)
        except MCPError as error:
            logger.warning("Server %r did not list its %s: %r", name, kind, str(error))

    def _index(self, member: Member) -> None:
        uris = self._uris[member] = {r.uri for r in self._listed["resources"].get(member, ())}
        templates = self._listed["resource_templates"].get(member, ())
        self._starts[member] = {template.uri_template.partition("{")[0] for template in templates}
        self._starts[member] |= {f"{uri.partition(':')[0]}:" for uri in uris}

    async def _list(self, kind: str, ctx: RequestContext) -> Any:
        await self._gather(kind)
        entries = [
            replace(entry, name=member.prefix + entry.name) if kind == "prompts" else entry
            for member in self._pool._members.values()
            if member.state != "failed"
            for entry in self._listed[kind].get(member, ())
        ]
        return LISTINGS[kind].result(entries)

    async def owners(self, ctx: RequestContext, uris: list[str]) -> dict[str, list[Member]]:
        if not all(any(uri in listed for listed in self._uris.values()) for uri in uris):
            if self._surveyed is None:
                self._surveyed = trio.Event()
                self._nursery.start_soon(self._survey, self._surveyed)
            with trio.move_on_after(_PATIENCE):
                await self._surveyed.wait()
        return {uri: self._owners(ctx, uri) for uri in uris}

    async def _survey(self, done: trio.Event) -> None:
        """Once for all the reads that wait, and whether or not they stay."""
        async with self._surveying, open_nursery() as nursery:
            self._surveyed = None  # A later read may be of something newer than these lists.
            nursery.start_soon(self._gather, "resources")
            nursery.start_soon(self._gather, "resource_templates")
        done.set()

    def _owners(self, ctx: RequestContext, uri: str) -> list[Member]:
        fits: dict[Member, float] = {m: self._fit(uri, m) for m in self._pool._members.values()}
        if not (best := max(fits.values(), default=0)):
            raise ctx.revision.not_found(uri)
        return [member for member, fit in fits.items() if fit == best]

    def _fit(self, uri: str, member: Member) -> float:
        """Best is a server that lists `uri`, and then the one whose URIs begin most like it."""
        if uri in self._uris.get(member, ()):
            return math.inf
        starts = self._starts.get(member, ())
        return max((len(start) + 1 for start in starts if uri.startswith(start)), default=0)

    def _forward(self, ctx: RequestContext) -> Any:
        body = partial(self._request, ctx, ctx.params)
        return body() if ctx.method == "completion/complete" else calls.run(ctx, body, may_ask=True)

    async def _request(self, ctx: RequestContext, params: types.JSONObject) -> types.JSONObject:
        for key in ("_meta", "inputResponses"):
            params.pop(key, None)
        subject = params.get("ref") if ctx.method == "completion/complete" else params
        try:
            if isinstance(subject, dict) and isinstance(subject.get("uri"), str):
                ((member, *rivals),) = (await self.owners(ctx, [subject["uri"]])).values()
                if rivals and ctx.method == "resources/read":
                    return await self._read_all(ctx, params, [member, *rivals])
            elif isinstance(subject, dict) and isinstance(subject.get("name"), str):
                member, subject["name"] = await self._prompt(subject["name"])
            else:
                raise InvalidParamsError("Invalid params: they name no prompt or resource")
            result = await (await member.ready()).request(ctx.method, params, forward_to=ctx)
        except MCPError as error:
            if isinstance(error, CapabilityError) and ctx.method == "completion/complete":
                return {"completion": {"values": []}}
            raise passed_on(error, ctx) from None
        return result | {"_meta": {**(result.get("_meta") or {}), **self.result_meta}}

    async def _read_all(
        self, ctx: RequestContext, params: types.JSONObject, members: list[Member]
    ) -> types.JSONObject:
        """Nothing says which server is meant, so each that has the URI gives its contents."""
        names = [name for name, member in self._pool._members.items() if member in members]
        found: dict[str, list[types.ResourceContents]] = {}
        failures: dict[str, MCPError] = {}

        async def read(name: str) -> None:
            try:
                client = await self._pool._members[name].ready()
                kind = types.ReadResourceResult
                result = await client.request(ctx.method, params, kind, forward_to=ctx)
            except MCPError as error:
                failures[name] = error
                if not isinstance(error, InvalidParamsError):
                    logger.warning("Server %r did not read a resource: %r", name, str(error))
            else:
                if not found:
                    clock.start_soon(lose_patience)
                found[name] = result.contents

        async def lose_patience() -> None:
            waited = 0
            while waited < _PATIENCE:
                await trio.sleep(1)
                waited = 0 if ctx.open_questions else waited + 1  # That time is the user's.
            logger.warning("Not every server has read a resource within %g s", _PATIENCE)
            clock.cancel_scope.cancel()

        async with open_nursery() as clock:
            async with open_nursery() as nursery:
                for name in names:
                    nursery.start_soon(read, name)
            clock.cancel_scope.cancel()
        if not found:
            raise failures[names[0]]
        contents = [
            replace(item, meta={**(item.meta or {}), _SERVER: name})
            for name in names
            for item in found.get(name, ())
        ]
        return {"contents": contents}

    async def _prompt(self, name: str) -> tuple[Member, str]:
        for is_fresh in (False, True):
            if is_fresh:
                await self._gather("prompts")
            for member in self._pool._members.values():
                for prompt in self._listed["prompts"].get(member, ()):
                    if member.prefix + prompt.name == name:
                        return member, prompt.name
        raise InvalidParamsError(f"Unknown prompt: {name!r:.200}")
