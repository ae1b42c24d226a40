"""A pool's server as a source of tools, which follow its list and its restarts."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

import trio

from .. import types
from .._concurrency import logger
from .._listeners import Listener
from ..errors import AuthError, MCPError, TransportError
from ..tools.context import Context
from ..tools.toolbox import SourceOptions, Toolbox
from .config import Entry
from .member import Member

# Seconds for a server that has connected to list its tools.
_LISTING_TIME = 120.0


@dataclass(eq=False, repr=False)
class ToolSource(Member):
    """Unlike `options`, the config's `entry` may name tools that the server no longer has."""

    toolbox: Toolbox
    options: SourceOptions
    entry: Entry
    _has_tools = False

    @property
    def prefix(self) -> str:
        """What the names of its tools and prompts begin with."""
        return f"{self.options['prefix']}_" if self.options["prefix"] else ""

    @property
    def instructions(self) -> str | None:
        return self.client.instructions

    async def list_tools(self, *, refresh: bool = False) -> list[types.Tool]:
        has_tools = self.client.capabilities.tools is not None
        tools = await self.client.list_tools(refresh=refresh) if has_tools else []
        named = {*self.entry.exclude, *(self.entry.include or ())}
        if not self._has_tools and (unknown := named - {tool.name for tool in tools}):
            reason = f"The config names tools that the server lacks: {sorted(unknown)}"
            logger.warning("%s", reason)
            self.report("warning", reason)
        return [tool for tool in tools if self.entry.allows(tool.name)]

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
            self.report("sign_in_needed", str(error))
            raise
        except TransportError:
            self.doubt()
            raise

    def listen(self, *, tools: bool) -> AbstractAsyncContextManager[Any]:
        return self.client.listen(tools=tools)

    def definitions(self) -> list[types.Tool]:
        return [tool.definition for tool in self.toolbox if getattr(tool, "source", None) is self]

    def retry_sign_in(self) -> None:
        """The user may have signed in since the server was last tried."""
        if self.state == "sign_in_needed":
            self.restart()

    async def load_tools(self, nursery: trio.Nursery) -> None:
        """For `run`: bring the toolbox up to date, and keep it so."""
        changes = Listener()
        with trio.move_on_after(_LISTING_TIME) as scope:
            await self.follow_lists(nursery, ["tools"], changes.put)
            if self._has_tools:
                await self._refresh()
            else:
                await self.toolbox.add_from(self, **self.options)
        if scope.cancelled_caught:
            raise TransportError(f"The server did not list its tools in {_LISTING_TIME:g} s")
        self._has_tools = True
        nursery.start_soon(self._follow, changes)

    async def _follow(self, changes: Listener) -> None:
        async for _ in changes:
            try:
                await self._refresh()
            except (MCPError, ValueError) as error:
                self.report("warning", f"Keeping the tools as they were: {error}")

    async def _refresh(self) -> None:
        before = self.definitions()
        await self.toolbox.refresh(self)
        if self.definitions() != before:
            self.report("tools_changed", "Its list of tools changed")

    def _give_up(self, reason: str) -> None:
        super()._give_up(reason)
        if self._has_tools:
            self._has_tools = False
            self.toolbox.remove_from(self)
            self.report("tools_changed", "Its tools were removed")
