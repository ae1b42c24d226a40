"""A tool: its definition, its rules, and how to run it."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, TypedDict, Unpack

import msgspec

from .. import types
from .._concurrency import logger
from .._misuse import expect, words
from .._protocol import capabilities, headers
from .._protocol.failures import parse_params
from .._protocol.finite import encode_finite
from .._protocol.schema import PeerSchema, Schema
from ..errors import InvalidParamsError, ProtocolError
from .context import Context
from .function import Function, Signature
from .output import Output
from .repair import repair

Arguments = msgspec.Raw | Mapping[str, Any]
_NAME = re.compile(r"[A-Za-z0-9_./-]{1,128}")


class Rules(TypedDict, total=False):
    """What the caller decides about any tool. No hint from a server can loosen these."""

    #: Ask a person before each call. A `Server` withholds such a tool.
    needs_approval: bool
    #: Seconds that a call may take, retries included.
    timeout: float
    #: Running it twice does no harm, so a call that may have run can be tried again.
    retry_safe: bool
    #: OAuth scopes that a server's user needs to see and call it.
    scopes: Iterable[str]
    #: Client capabilities that a server checks before it starts a call.
    requires: Iterable[str]
    #: Start the function again for each round of questions, rather than suspend it.
    rerun: bool
    #: Run as a task when the client supports tasks.
    task: bool


class ToolOptions(Rules, total=False):
    name: str
    title: str
    description: str
    read_only: bool
    destructive: bool
    idempotent: bool
    open_world: bool
    icons: list[types.Icon]
    meta: types.JSONObject
    #: A plain JSON Schema, in place of the one from the type hints.
    input_schema: types.JSONObject
    output_schema: types.JSONObject


class Tool:
    """`definition` is what a model or a client sees."""

    takes_context = True

    def __init__(self, definition: types.Tool, rules: Rules) -> None:
        if unknown := rules.keys() - ToolOptions.__optional_keys__:
            raise TypeError(f"Unknown tool option: {', '.join(sorted(unknown))}")
        for option, value in rules.items():
            if (kind := ToolOptions.__annotations__[option]) in (bool, str) and value is not None:
                expect(option, value, kind, f"a {kind.__name__}")
        self.definition = definition
        self.name = definition.name
        self.needs_approval = rules.get("needs_approval", False)
        #: Whether a toolbox that has a person to ask does so, before a call made straight on it.
        self.wants_approval = rules.get("needs_approval", rules.get("destructive", False))
        self.timeout = rules.get("timeout")
        expect("timeout", self.timeout, int | float | None, "seconds")
        if not (self.timeout or 0) >= 0:
            raise ValueError("`timeout` cannot be negative")
        self.retry_safe = rules.get("retry_safe", False)
        self.scopes = words(rules.get("scopes", ()))
        self.requires = sorted(words(rules.get("requires", ())))
        self.rerun = rules.get("rerun", False)
        self.task = rules.get("task", False)
        if unknown := set(self.requires) - capabilities.OF_CLIENT:
            raise ValueError(f"Unknown client capability: {', '.join(sorted(unknown))}")
        if self.rerun and self.task:
            raise ValueError("A task keeps its state on the server, so it cannot be `rerun`")

    def __repr__(self) -> str:
        return f"<Tool {self.name!r}>"

    @property
    def read_only(self) -> bool:
        """Without the hint, a tool is taken to write."""
        hints = self.definition.annotations
        return bool(hints and hints.read_only_hint and not hints.destructive_hint)

    def prepare(self, arguments: Arguments) -> types.JSONObject:
        """The arguments, validated and if need be repaired, or `InvalidParamsError`."""
        schema = self._schema
        if isinstance(arguments, dict) and schema.is_valid(arguments):
            return arguments
        values = parse_params(_as_json(arguments), types.JSONObject, "arguments")
        if schema.is_valid(values):
            return values
        values = repair(values, schema.schema)
        if problem := schema.problem(values):
            raise InvalidParamsError(f"Invalid arguments: {problem}")
        return values

    def run(self, arguments: types.JSONObject, ctx: Context) -> Awaitable[types.CallToolResult]:
        raise NotImplementedError

    @cached_property
    def header_bindings(self) -> headers.Bindings:
        """The arguments that an HTTP request repeats in its headers."""
        try:
            return headers.find_bindings(self.definition.input_schema)
        except ValueError as error:
            logger.warning("Clients on HTTP will not list %r: %s", self, error)
            return {}

    @cached_property
    def _schema(self) -> Schema:
        try:
            return PeerSchema(self.definition.input_schema)
        except ValueError as error:
            raise ProtocolError(f"Cannot check the arguments of {self.name!r}. {error}") from None


class LocalTool(Tool):
    def __init__(self, function: Callable[..., Any], **options: Unpack[ToolOptions]) -> None:
        self._function = local = Function(function)
        self.takes_context = local.takes_context
        name = options.get("name", local.name)
        if not _NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not a tool name: use 1 to 128 letters, digits or _-./")
        self._signature = None
        if (schema := options.get("input_schema")) is None:
            self._signature = Signature(local)
            schema = self._signature.schema
        elif schema.get("type") != "object":
            raise ValueError(f'The input schema of {name} needs "type": "object"')
        else:
            self._schema = Schema(schema)
        self.header_bindings = headers.find_bindings(schema)
        try:
            self._output = Output(local.hints.get("return", Any), options.get("output_schema"))
        except (TypeError, NameError) as error:
            raise TypeError(f"In the return type of {name}: {error}") from None
        hints = types.ToolAnnotations(
            read_only_hint=options.get("read_only"),
            destructive_hint=options.get("destructive"),
            idempotent_hint=options.get("idempotent"),
            open_world_hint=options.get("open_world"),
        )
        definition = types.Tool(
            name,
            schema,
            self._output.schema,
            None if hints == types.ToolAnnotations() else hints,
            title=options.get("title"),
            description=options.get("description", local.description),
            icons=options.get("icons"),
            meta=options.get("meta"),
        )
        super().__init__(definition, options)

    def prepare(self, arguments: Arguments) -> types.JSONObject:
        if self._signature is not None:
            return self._signature.bind(
                arguments if type(arguments) is msgspec.Raw else _as_json(arguments)
            )
        values = super().prepare(arguments)
        try:
            inspect.Signature(self._function.parameters).bind(**values)
        except TypeError as error:
            raise InvalidParamsError(f"Invalid arguments: {error!s:.300}") from None
        return values

    async def run(self, arguments: types.JSONObject, ctx: Context) -> types.CallToolResult:
        return self._output.result(await self._function.call(arguments, ctx))


def _as_json(arguments: Arguments) -> msgspec.Raw | bytes:
    if isinstance(arguments, msgspec.Raw):
        return arguments
    return encode_finite(dict(arguments), "arguments")
