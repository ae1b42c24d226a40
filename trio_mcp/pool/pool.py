"""`open_pool`: the servers of a config file, side by side, behind one toolbox."""

import os
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from copy import copy
from functools import partial
from typing import Any, Literal, Unpack

import trio
from msgspec import Struct

from .._concurrency import logger, open_nursery
from .._listeners import Listener
from .._protocol.changes import Change
from ..client.client import Client
from ..client.connect import Target, connect
from ..client.events import History, Reader
from ..client.listening import wanted_changes
from ..client.options import Options, checked
from ..errors import AuthError, InvalidParamsError
from ..tools.tool import Tool
from ..tools.toolbox import Approver, SourceOptions, Toolbox
from .config import Entry, read_config
from .member import MAX_RESTARTS, State, summary
from .source import ToolSource


class PoolEvent(Struct, frozen=True):
    server: str
    kind: Literal[
        "connected", "disconnected", "tools_changed", "sign_in_needed", "failed", "warning"
    ]
    reason: str


class Pool:
    """Made by `open_pool`. `toolbox` has each server's tools, named `{server}_{tool}`."""

    def __init__(self, approve: Approver | None) -> None:
        self._members: dict[str, ToolSource] = {}
        self._events: History[PoolEvent] = History()
        self.toolbox: Toolbox = _PoolToolbox(self._members, approve)

    @property
    def states(self) -> dict[str, State]:
        """What each server is doing, in the order of the config."""
        return {name: member.state for name, member in self._members.items()}

    async def client(self, name: str) -> Client:
        """A server's client, once it has started, or the error that says why it is down."""
        await trio.lowlevel.checkpoint()
        return await self._members[name].ready()

    async def ready(self) -> None:
        """Wait until each server that is starting has connected or failed to."""
        await trio.lowlevel.checkpoint()
        for member in self._members.values():
            await member.started()

    async def restart(self, name: str) -> Client:
        """Start a server afresh, as after a sign-in or once its restarts are spent."""
        self._members[name].restart()
        return await self.client(name)

    def events(self) -> Reader[PoolEvent]:
        """What happens to the servers, from the first event that is still kept until the close."""
        return Reader(self._events)

    @asynccontextmanager
    async def listen(
        self,
        name: str,
        *,
        tools: bool = False,
        prompts: bool = False,
        resources: bool = False,
        uris: Iterable[str] = (),
    ) -> AsyncIterator[AsyncIterator[Change]]:
        """Like `Client.listen`, but across restarts. It ends if the server fails for good."""
        wanted = wanted_changes(tools, prompts, resources, uris)
        changes = Listener()
        await self.client(name)
        async with open_nursery() as nursery:
            await nursery.start(self._members[name].feed, wanted, changes.put, changes.close)
            yield changes
            nursery.cancel_scope.cancel()

    def _report(self, name: str, kind: Any, reason: str) -> None:
        if kind not in ("connected", "warning", "tools_changed"):
            logger.warning("Server %r, %s: %r", name, kind, reason)
        self._events.add(PoolEvent(name, kind, reason))


class _PoolToolbox(Toolbox):
    def __init__(self, members: dict[str, ToolSource], approve: Approver | None) -> None:
        super().__init__(approve=approve)
        self._members = members

    def __iter__(self) -> Iterator[Tool]:
        ranks, tools = self._ranks(), super().__iter__()
        return iter(sorted(tools, key=lambda tool: ranks.get(getattr(tool, "source", None), -1)))

    @property
    def instructions(self) -> str:
        ranks = self._ranks()
        self._imports.sort(key=lambda source: ranks.get(source.client, -1))
        return super().instructions

    def _ranks(self) -> dict[object, int]:
        """The config's order, whoever started first, so that a model's prompt cache holds."""
        return {member: n for n, member in enumerate(self._members.values())}

    async def _find(self, name: str) -> Tool:
        """The tool of a server that is still starting is worth a wait."""
        down = None
        for server, member in self._members.items():
            if name.startswith(member.prefix) and name not in self._aliases:
                member.retry_sign_in()
                await member.started()
                if member.state != "connected":
                    down = server, member.error
        try:
            return await super()._find(name)
        except InvalidParamsError as unknown:
            if down is None:
                raise
            server, error = down
            if isinstance(error, AuthError):
                raise copy(error) from None
            reason = f"{unknown}. The server {server!r} is down: {summary(error)}"
            raise InvalidParamsError(reason) from None


@asynccontextmanager
async def open_pool(
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    approve: Approver | None = None,
    targets: Mapping[str, Target] | None = None,
    tools: Mapping[str, SourceOptions] | None = None,
    inputs: Mapping[str, str] | None = None,
    options_for: Callable[[str], Options] | None = None,
    wait: float = 5.0,
    max_restarts: int = MAX_RESTARTS,
    **options: Unpack[Options],
) -> AsyncIterator[Pool]:
    """Connect to the servers of a config file, or of its parsed content, and keep them running.

    The block begins once each has connected or failed, or after `wait` seconds; slower ones join
    later. `targets` adds servers or replaces entries. By a server's name, `tools` has its options
    for `Toolbox.add_from`, and `options_for` gives client options over the common `options`.
    `inputs` has the values of VS Code's `${input:id}`.
    """
    entries = {} if config is None else await trio.to_thread.run_sync(read_config, config, inputs)
    servers: dict[str, Entry | Target] = {**entries, **(targets or {})}
    if unknown := (tools or {}).keys() - servers.keys():
        raise ValueError(f"`tools` names no enabled server: {', '.join(sorted(unknown))}")
    pool = Pool(approve)
    try:
        async with open_nursery() as nursery:
            for name, server in servers.items():
                own = checked(options | (options_for(name) if options_for else {}))
                chosen = (tools or {}).get(name, {}).copy()
                chosen.setdefault("prefix", re.sub(r"[^\w.-]", "_", name, flags=re.A))
                entry = entries.get(name) or Entry(name)
                opening, report = partial(_connect, server, own), partial(pool._report, name)
                member = ToolSource(opening, report, max_restarts, pool.toolbox, chosen, entry)
                pool._members[name] = member
                nursery.start_soon(member.run, member.load_tools, name=f"trio_mcp server {name}")
            with trio.move_on_after(wait):
                await pool.ready()
            yield pool
            nursery.cancel_scope.cancel()
    finally:
        pool._events.close()


def _connect(server: Entry | Target, options: Options) -> AbstractAsyncContextManager[Client]:
    if isinstance(server, Entry) and server.problem:
        raise ValueError(server.problem)
    return connect(server.opener() if isinstance(server, Entry) else server, **options)
