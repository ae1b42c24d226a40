"""The tools of a server, as tools of ours."""

from collections.abc import Awaitable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from msgspec.structs import replace

from .. import types
from .._misuse import words
from .context import Context
from .tool import Rules, Tool

# The context of a call that nobody watches.
UNWATCHED = Context()


class Source(Protocol):
    """What this layer needs of a client."""

    @property
    def instructions(self) -> str | None: ...

    async def list_tools(self, *, refresh: bool = ...) -> list[types.Tool]: ...

    async def call_tool(
        self, name: str, arguments: Mapping[str, Any], *, check: bool, forward_to: Context | None
    ) -> types.CallToolResult: ...

    def listen(self, *, tools: bool) -> AbstractAsyncContextManager[Any]: ...


class SourceOptions(Rules, total=False):
    #: Tools are named `{prefix}_{name}`.
    prefix: str
    #: The server's own names of the tools to take, or to leave.
    include: Iterable[str]
    exclude: Iterable[str]
    #: Rules for single tools, by the server's own names, over those given for all.
    rules: Mapping[str, Rules]


class RemoteTool(Tool):
    def __init__(self, source: Source, definition: types.Tool, name: str, rules: Rules) -> None:
        hints = definition.annotations
        rules = {"needs_approval": bool(hints and hints.destructive_hint), **rules}
        super().__init__(replace(definition, name=name, execution=None), rules)
        self.source = source
        self.remote_name = definition.name

    def run(self, arguments: types.JSONObject, ctx: Context) -> Awaitable[types.CallToolResult]:
        return self.source.call_tool(
            self.remote_name, arguments, check=False, forward_to=None if ctx is UNWATCHED else ctx
        )


class Import:
    """One `add_from`: what it asked for, and the tools that this gives at present."""

    def __init__(self, client: Source, options: SourceOptions) -> None:
        self.client = client
        self.prefix = options.pop("prefix", "")
        self.include = None if (include := options.pop("include", None)) is None else words(include)
        self.exclude = set(words(options.pop("exclude", ())))
        self.own_rules = {name: _lasting(own) for name, own in options.pop("rules", {}).items()}
        self.rules = _lasting(options)
        self.tools: dict[str, Tool] = {}

    def select(self, listed: list[types.Tool]) -> dict[str, Tool]:
        tools: dict[str, Tool] = {}
        for tool in listed:
            is_included = self.include is None or tool.name in self.include
            if is_included and tool.name not in self.exclude:
                name = f"{self.prefix}_{tool.name}" if self.prefix else tool.name
                rules = self.rules | self.own_rules.get(tool.name, {})
                tools[tool.name] = RemoteTool(self.client, tool, name, rules)
        return tools


def _lasting(rules: Rules) -> Rules:
    """Rules are read for each tool and each refresh, and an iterator would be empty by then."""
    rules = rules.copy()
    for key in ("scopes", "requires"):
        if key in rules:
            rules[key] = words(rules[key])
    return rules
