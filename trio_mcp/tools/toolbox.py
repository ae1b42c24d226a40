"""Local functions and remote tools behind one `call`."""

import logging
import math
import random
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any, Unpack

import trio

from .. import codec, types
from .._backoff import LONGEST_DELAY, delay_after
from .._concurrency import call_back
from .._misuse import words
from ..errors import (
    ApprovalError,
    AuthError,
    CapabilityError,
    DecodeError,
    HTTPError,
    InvalidParamsError,
    MCPError,
    ToolError,
    TransportError,
)
from . import exports
from .context import Context, OnProgress
from .output import failure, failure_from
from .tool import UNWATCHED, LocalTool, RemoteTool, Rules, Source, Tool, ToolOptions

logger = logging.getLogger("trio_mcp")
Approver = Callable[[Tool, types.JSONObject], bool | Awaitable[bool]]


class SourceOptions(Rules, total=False):
    #: Tools are named `{prefix}_{name}`.
    prefix: str
    #: The server's own names of the tools to take, or to leave.
    include: Iterable[str]
    exclude: Iterable[str]
    #: Rules for single tools, by the server's own words, over those given for all.
    rules: Mapping[str, Rules]


class _Import:
    """One `add_from`: what it asked for, and the tools that this gives at present."""

    def __init__(self, client: Source, options: SourceOptions) -> None:
        self.client = client
        self.prefix = options.pop("prefix", "")
        self.include = None if (include := options.pop("include", None)) is None else words(include)
        self.exclude = set(words(options.pop("exclude", ())))
        self.own_rules = options.pop("rules", {})
        self.rules: Rules = options
        self.tools: dict[str, Tool] = {}

    def select(self, listed: list[types.Tool]) -> dict[str, Tool]:
        return {
            tool.name: RemoteTool(
                self.client,
                tool,
                f"{self.prefix}_{tool.name}" if self.prefix else tool.name,
                self.rules | self.own_rules.get(tool.name, {}),
            )
            for tool in listed
            if tool.name not in self.exclude and (self.include is None or tool.name in self.include)
        }


class Toolbox:
    """`approve(tool, arguments)` must return `True` for a tool that needs approval to run.

    `max_calls` is a budget for the toolbox's life; set `calls` to 0 to renew it. `timeout` is for
    tools that have none of their own. A call is tried at most `1 + retries` times.
    """

    def __init__(
        self,
        *,
        approve: Approver | None = None,
        timeout: float | None = None,
        max_calls: int | None = None,
        retries: int = 2,
    ) -> None:
        self.approve = approve
        self.timeout = timeout
        self.max_calls = max_calls
        self.retries = retries
        self.calls = 0
        #: Called, with no arguments, whenever the set of tools changes.
        self.watchers: list[Callable[[], object]] = []
        self._tools: dict[str, Tool] = {}
        self._aliases: dict[str, str] = {}
        self._imports: list[_Import] = []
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
        source = _Import(client, options)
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
            async for _ in changes:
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
        return [exports.for_openai(tool.definition) for tool in self]

    def for_anthropic(self) -> list[types.JSONObject]:
        """Definitions for the Messages API. `call` accepts the names that they use."""
        return [exports.for_anthropic(tool.definition) for tool in self]

    async def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        on_progress: OnProgress | None = None,
        check: bool = True,
        forward_to: Context | None = None,
    ) -> types.CallToolResult:
        """Validate, approve and run a call. Cancelling it cancels the tool, wherever that runs.

        `arguments` may be JSON text, as model APIs give it. With `check=False`, what a model
        could put right (a wrong name or arguments, a tool's failure) is returned as an `is_error`
        result instead of being raised. Inside a tool, `forward_to=ctx` makes the call for that
        tool's client, with its scopes. Without it, a tool that has `scopes` is refused.
        """
        tool = self.get(name)
        if type(tool) is not RemoteTool:
            await trio.lowlevel.checkpoint()
        try:
            tool = tool or await self._find(name)
            if isinstance(arguments, str):
                arguments = _read_arguments(arguments)
            ctx = forward_to or (UNWATCHED if on_progress is None else Context(on_progress))
            if (forward_to or tool.scopes) and not ctx.may_use(tool):
                if forward_to is None:
                    raise AuthError(f"{name!r} has `scopes`: inside a tool, pass `forward_to=ctx`")
                raise _unknown(name)
            result = await self.run(tool, tool.prepare(arguments or {}), ctx)
        except (ToolError, InvalidParamsError) as error:
            if check:
                raise
            await trio.lowlevel.checkpoint()
            return getattr(error, "result", None) or failure(str(error))
        except MCPError:
            raise
        except Exception as error:
            if type(tool) is RemoteTool:
                raise
            result = failure_from(error, name)
            if check:
                raise ToolError(result.text, result) from error
        if result.is_error and check:
            raise ToolError(result.text or f"{name} failed", result)
        return result

    async def _find(self, name: str) -> Tool:
        if (tool := self.get(self._aliases.get(name, name))) is None:
            raise _unknown(name)
        return tool

    def run(
        self, tool: Tool, arguments: types.JSONObject, ctx: Context
    ) -> Awaitable[types.CallToolResult]:
        """Run a tool with prepared arguments under its rules. Servers enter here."""
        if self.max_calls is not None and self.calls >= self.max_calls:
            raise ToolError(f"The budget of {self.max_calls} tool calls is spent")
        self.calls += 1
        if (
            tool.needs_approval
            or tool.wants_approval
            or tool.timeout is not None
            or self.timeout is not None
        ):
            return self._run_guarded(tool, arguments, ctx)
        if tool.retry_safe or type(tool) is RemoteTool:
            return self._run_with_retries(tool, arguments, ctx)
        return tool.run(arguments, ctx)

    async def _run_guarded(
        self, tool: Tool, arguments: types.JSONObject, ctx: Context
    ) -> types.CallToolResult:
        is_served = type(ctx) is not Context
        if self.approve is not None and (
            tool.needs_approval or (tool.wants_approval and not is_served)
        ):
            if await call_back(self.approve, tool, arguments) is not True:
                raise ApprovalError(f"The call to {tool.name!r} was not approved")
        elif tool.needs_approval and not is_served:  # A server has `publish_gated` if it gets here.
            raise ApprovalError(f"{tool.name!r} needs approval: pass `approve=` to the Toolbox")
        timeout = self.timeout if tool.timeout is None else tool.timeout
        with trio.move_on_after(math.inf if timeout is None else timeout):
            return await self._run_with_retries(tool, arguments, ctx)
        raise ToolError(f"{tool.name} did not finish within {timeout:g} s")

    async def _run_with_retries(
        self, tool: Tool, arguments: types.JSONObject, ctx: Context
    ) -> types.CallToolResult:
        for attempt in range(self.retries):
            try:
                return await tool.run(arguments, ctx)
            except MCPError as error:
                # A local function may have done any amount before a request of its own failed.
                unsent = isinstance(error, TransportError) and not error.may_have_run
                safe = tool.retry_safe or (unsent and type(tool) is RemoteTool)
                asked = error.retry_after if isinstance(error, HTTPError) else None
                if not (error.retryable and safe) or (asked or 0) > LONGEST_DELAY:
                    raise
            await trio.sleep(max(delay_after(attempt + 1) * random.uniform(1, 1.5), asked or 0))
        return await tool.run(arguments, ctx)

    def _update(self, source: _Import, listed: list[types.Tool]) -> None:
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


def _unknown(name: str) -> InvalidParamsError:
    return InvalidParamsError(f"Unknown tool: {name!r:.200}")


def _read_arguments(text: str) -> types.JSONObject:
    try:
        return codec.parse(text.strip().encode(errors="replace") or None, types.JSONObject)
    except DecodeError as error:
        raise InvalidParamsError(f"The arguments are not a JSON object: {error}") from None
