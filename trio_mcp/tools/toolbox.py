"""Local functions and remote tools behind one `call`, which applies their rules."""

import math
import random
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import trio
from msgspec import Raw

from .. import codec, errors, types
from .._backoff import LONGEST_DELAY, delay_after
from .._concurrency import call_back
from .._misuse import expect
from .._protocol import capabilities
from ..errors import ApprovalError, AuthError, InvalidParamsError, MCPError, ToolError
from .context import Context, OnProgress
from .output import failure, failure_from
from .registry import Registry
from .remote import UNWATCHED, RemoteTool
from .remote import SourceOptions as SourceOptions
from .tool import Tool

Approver = Callable[[Tool, types.JSONObject], bool | Awaitable[bool]]


@dataclass(kw_only=True, eq=False, repr=False)
class Toolbox(Registry):
    """`approve(tool, arguments)` must return `True` for a tool that needs approval to run.

    `max_calls` is a budget for the toolbox's life; set `calls` to 0 to renew it. `timeout` is for
    tools that have none of their own. A call is tried at most `1 + retries` times.
    """

    approve: Approver | None = None
    timeout: float | None = None
    max_calls: int | None = None
    retries: int = 2

    def __post_init__(self) -> None:
        expect("approve", self.approve, Callable | None, "a function of a tool and its arguments")
        super().__init__()
        self.calls = 0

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
        if forward_to and on_progress:
            raise TypeError("Progress goes to `on_progress` or to `forward_to`, not both")
        tool = self.get(name)
        if type(tool) is not RemoteTool:
            await trio.lowlevel.checkpoint()
        try:
            tool = tool or await self._find(name)
            given = _read_arguments(arguments) if isinstance(arguments, str) else arguments or {}
            ctx = forward_to or (UNWATCHED if on_progress is None else Context(on_progress))
            if (forward_to or tool.scopes) and not ctx.may_use(tool):
                if forward_to is None:
                    raise AuthError(f"{name!r} has `scopes`: inside a tool, pass `forward_to=ctx`")
                raise _unknown(name)
            if forward_to:
                capabilities.require(ctx.client_capabilities, tool.requires)
            result = await self.run(tool, tool.prepare(given), ctx, is_served=False)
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
        self, tool: Tool, arguments: types.JSONObject, ctx: Context, *, is_served: bool
    ) -> Awaitable[types.CallToolResult]:
        """Run a tool with prepared arguments under its rules. Servers enter here.

        A call `is_served` if a client named this very tool, so that its host could ask a person.
        """
        if self.max_calls is not None and self.calls >= self.max_calls:
            raise ToolError(f"The budget of {self.max_calls} tool calls is spent")
        self.calls += 1
        has_deadline = tool.timeout is not None or self.timeout is not None
        if has_deadline or tool.needs_approval or tool.wants_approval:
            return self._run_guarded(tool, arguments, ctx, is_served)
        if tool.retry_safe or type(tool) is RemoteTool:
            return self._run_with_retries(tool, arguments, ctx)
        return tool.run(arguments, ctx)

    async def _run_guarded(
        self, tool: Tool, arguments: types.JSONObject, ctx: Context, is_served: bool
    ) -> types.CallToolResult:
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
                unsent = isinstance(error, errors.TransportError) and not error.may_have_run
                safe = tool.retry_safe or (unsent and type(tool) is RemoteTool)
                asked = error.retry_after if isinstance(error, errors.HTTPError) else None
                if not (error.retryable and safe) or (asked or 0) > LONGEST_DELAY:
                    raise
            await trio.sleep(max(delay_after(attempt + 1) * random.uniform(1, 1.5), asked or 0))
        return await tool.run(arguments, ctx)


def _unknown(name: str) -> InvalidParamsError:
    return InvalidParamsError(f"Unknown tool: {name!r:.200}")


def _read_arguments(text: str) -> Raw:
    """They stay JSON, so that a number keeps its digits."""
    try:
        codec.parse(data := text.strip().encode(errors="replace") or b"{}", dict[str, Raw])
        return Raw(data)
    except errors.DecodeError as error:
        raise InvalidParamsError(f"The arguments are not a JSON object: {error}") from None
