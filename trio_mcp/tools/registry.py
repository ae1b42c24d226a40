"""Which tools a toolbox has, and under which names."""

from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, suppress
from typing import Any, Unpack

import trio

from .. import types
from .._concurrency import logger
from ..errors import CapabilityError, MCPError
from . import exports
from .remote import Import, RemoteTool, Source, SourceOptions
from .tool import LocalTool, Tool, ToolOptions


class Registry:
    def __init__(self) -> None:
        #: Called, with no arguments, whenever the set of tools changes.
        self.watchers: list[Callable[[], object]] = []
        self._tools: dict[str, Tool] = {}
        self._aliases: dict[str, str] = {}
        self._imports: list[Import] = []
        self.get = self._tools.get

    def __iter__(self) -> Iterator[Tool]:
        return iter(list(self._tools.values()))

    def __len__(self) -> int:
        return len(self._tools)

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __getitem__(self, name: str) -> Tool:
        return self._tools[name]

    def add(self, function: Callable[..., Any] | Tool, **options: Unpack[ToolOptions]) -> Tool:
        """Add a function, with the options of `Server.tool`, or a tool from another toolbox."""
        if options and isinstance(function, Tool):
            raise TypeError(f"{function!r} keeps its options, so it takes no {', '.join(options)}")
        tool = function if isinstance(function, Tool) else LocalTool(function, **options)
        self._replace([], [tool])
        return tool

    def remove(self, name: str) -> None:
        """A remote tool stays away, even if its server lists it again."""
        self._replace([tool := self._tools[name]], [])
        for source in self._imports:
            if isinstance(tool, RemoteTool) and source.tools.get(tool.remote_name) is tool:
                source.exclude.add(tool.remote_name)

    async def add_from(self, client: Source, **options: Unpack[SourceOptions]) -> list[Tool]:
        """Add a server's tools: all of them, or none and a `ValueError` that says why."""
        source = Import(client, options)
        listed = await client.list_tools(refresh=True)
        # A misspelt name would leave a tool exposed, or without its approval.
        named = {*(source.include or ()), *source.exclude, *source.own_rules}
        if missing := named - {tool.name for tool in listed}:
            raise ValueError(f"The server has no tool named {', '.join(sorted(missing))}")
        self._update(source, listed)
        self._imports.append(source)
        return list(source.tools.values())

    async def refresh(self, client: Source) -> None:
        """List a server's tools again, under the options that they were added with."""
        listed = await client.list_tools(refresh=True)
        for source in self._imports:
            if source.client is client:
                self._update(source, listed)

    def remove_from(self, client: Source) -> None:
        """Remove every tool that came from `client`."""
        for source in [source for source in self._imports if source.client is client]:
            self._imports.remove(source)
            self._update(source, [])

    async def follow(
        self,
        client: Source,
        *,
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
        **options: Unpack[SourceOptions],
    ) -> None:
        """Like `add_from`, and again whenever the server's list changes. For `nursery.start`."""
        async with AsyncExitStack() as stack:
            changes = None
            with suppress(CapabilityError):  # Its list never changes, then.
                changes = await stack.enter_async_context(client.listen(tools=True))
            await self.add_from(client, **options)
            task_status.started()
            if changes is None:
                return
            try:
                async for _ in changes:
                    await self._refresh_or_keep(client)
            except MCPError as error:
                logger.warning("No longer following a server's tools: %s", error)

    async def _refresh_or_keep(self, client: Source) -> None:
        try:
            await self.refresh(client)
        except (MCPError, ValueError) as error:
            logger.warning("Keeping the tools as they were: %s", error)

    @property
    def instructions(self) -> str:
        """The servers' own instructions, for a system prompt."""
        texts = (
            f"Tools named {source.prefix}_*:\n{text}" if source.prefix else text
            for source in self._imports
            if (text := source.client.instructions)
        )
        return "\n\n".join(dict.fromkeys(texts))

    def for_openai(self) -> list[types.JSONObject]:
        """Definitions for the Chat Completions API. `call` accepts the names that they use."""
        functions = [exports.describe(tool.definition, "parameters") for tool in self]
        return [{"type": "function", "function": function} for function in functions]

    def for_anthropic(self) -> list[types.JSONObject]:
        """Definitions for the Messages API. `call` accepts the names that they use."""
        return [exports.describe(tool.definition, "input_schema") for tool in self]

    def _update(self, source: Import, listed: list[types.Tool]) -> None:
        tools = source.select(listed)
        self._replace(list(source.tools.values()), list(tools.values()))
        source.tools = tools

    def _replace(self, old: list[Tool], new: list[Tool]) -> None:
        """All or nothing. A tool that stays keeps its place in the order."""
        leaving = {tool.name: tool for tool in old if self.get(tool.name) is tool}
        aliases = {exports.api_name(tool.name): tool.name for tool in new}
        clashes = [tool.name for tool in new if aliases[exports.api_name(tool.name)] != tool.name]
        clashes += [n for a in aliases if (n := self._aliases.get(a)) and n not in leaving]
        if clashes:
            raise ValueError(
                f"There is already a tool named {', '.join(map(repr, clashes[:5]))}: "
                "pass `prefix=` to add_from, or `name=` for a function"
            )
        changed = [t.definition for t in leaving.values()] != [t.definition for t in new]
        for name in leaving.keys() - {tool.name for tool in new}:
            del self._tools[name], self._aliases[exports.api_name(name)]
        self._tools.update((tool.name, tool) for tool in new)
        self._aliases.update(aliases)
        if changed:
            for watcher in self.watchers:
                watcher()
