"""A pool's server as a source of tools, which follow its list and its restarts."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

import trio

from .. import types
from .._concurrency import logger
from .._listeners import Listener
from ..client.client import Client
from ..errors import AuthError, MCPError, TransportError
from ..tools.context import Context
from ..tools.toolbox import SourceOptions, Toolbox
from .config import Entry
from .member import Member

# Seconds for a server that has connected to list its tools.
_LISTING_TIME = 120.0


class ToolSource(Member):
    """Unlike `options`, the config's `entry` may name tools that the server no longer has."""

    def __init__(
        self,
        connect: Callable[[], AbstractAsyncContextManager[Client]],
        report: Callable[[Any, str], None],
        max_restarts: int,
        toolbox: Toolbox,
        options: SourceOptions,
        entry: Entry,
    ) -> None:
        super().__init__(connect, self._load_tools, self._tell, max_restarts)
        self._on_event, self._toolbox, self._options = report, toolbox, options
        self._entry = entry
        self._has_tools = False
        #: What the names of its tools and prompts begin with.
        self.prefix = f"{options['prefix']}_" if options["prefix"] else ""

    @property
    def instructions(self) -> str | None:
        return self.client.instructions

    async def list_tools(self, *, refresh: bool = False) -> list[types.Tool]:
        has_tools = self.client.capabilities.tools is not None
        tools = await self.client.list_tools(refresh=refresh) if has_tools else []
        named = {*self._entry.exclude, *(self._entry.include or ())}
        if not self._has_tools and (unknown := named - {tool.name for tool in tools}):
            reason = f"The config names tools that the server lacks: {sorted(unknown)}"
            logger.warning("%s", reason)
            self._tell("warning", reason)
        return [tool for tool in tools if self._entry.allows(tool.name)]

    async def call_tool(
        self, name: str, arguments: Mapping[str, Any], *, check: bool, forward_to: Context | None
    ) -> types.CallToolResult:
        if self.state != "connected":
            self.retry_sign_in()
            await self.ready()
        try:
            return await self.client.call_tool(name, arguments, check=check, forward_to=forward_to)
        except AuthError as error:
            # It may concern one tool's scopes, so other calls go on.
            self._tell("sign_in_needed", str(error))
            raise
        except TransportError:
            self.doubt()
            raise

    def listen(self, *, tools: bool) -> AbstractAsyncContextManager[Any]:
        return self.client.listen(tools=tools)

    def retry_sign_in(self) -> None:
        """The user may have signed in since the server was last tried."""
        if self.state == "sign_in_needed":
            self.restart()

    def _tell(self, kind: str, reason: str) -> None:
        self._on_event(kind, reason)
        if kind == "failed" and self._has_tools:
            self._has_tools = False
            self._toolbox.remove_from(self)
            self._on_event("tools_changed", "Its tools were removed")

    async def _load_tools(self, nursery: trio.Nursery) -> None:
        changes = Listener()
        with trio.move_on_after(_LISTING_TIME) as scope:
            await self.follow_lists(nursery, ["tools"], changes.put)
            if self._has_tools:
                await self._refresh()
            else:
                await self._toolbox.add_from(self, **self._options)
        if scope.cancelled_caught:
            raise TransportError(f"The server did not list its tools in {_LISTING_TIME:g} s")
        self._has_tools = True
        nursery.start_soon(self._follow, changes)

    async def _follow(self, changes: Listener) -> None:
        async for _ in changes:
            try:
                await self._refresh()
            except (MCPError, ValueError) as error:
                self._tell("warning", f"Keeping the tools as they were: {error}")

    async def _refresh(self) -> None:
        before = self.definitions()
        await self._toolbox.refresh(self)
        if self.definitions() != before:
            self._tell("tools_changed", "Its list of tools changed")

    def definitions(self) -> list[types.Tool]:
        return [tool.definition for tool in self._toolbox if getattr(tool, "source", None) is self]
