"""A user's function, as tools, prompts, resources and custom methods all call it."""

import inspect
from collections.abc import Awaitable, Callable
from copy import deepcopy
from decimal import Decimal
from functools import partial
from typing import Any, get_args, get_origin, get_type_hints

import msgspec
lazy import docstring_parser

from .._protocol.failures import parse_params
from .._protocol.finite import find_non_finite_decimal
from ..errors import InvalidParamsError
from ..types import JSONObject
from .context import Context
from .hints import decoder_for, holds, refuse_hidden_fields, refuse_pydantic, schema_for, unaliased
from .repair import repair_json
from .threads import Threads
from .undeclared import find_undeclared, has_classes

_Parameter = inspect.Parameter
_asdict = msgspec.structs.asdict


class Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        inner = inspect.unwrap(function)
        # What a partial has bound is not the caller's to see or to change.
        hidden: set[str | None] = set()
        while isinstance(inner, partial):
            hidden.update(inner.keywords)
            inner = inner.func
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        docstring = inspect.getdoc(inner)
        if not inspect.isroutine(inner):
            inner = type(inner).__call__
            docstring = inspect.cleandoc(inner.__doc__ or "") or docstring
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise TypeError(f"{self.name} is a generator: it must return its result")
        try:
            hints = get_type_hints(inner, include_extras=True)
            self.hints = {name: unaliased(hint) for name, hint in hints.items()}
        except NameError as error:
            raise TypeError(f"Cannot resolve the type hints of {self.name}: {error}") from None
        self._function = function
        self._is_async = inspect.iscoroutinefunction(inner) or inspect.iscoroutinefunction(function)
        self._context_name = next((n for n, h in self.hints.items() if _is_context(h)), None)
        self.takes_context = self._context_name is not None
        if self.takes_context and not self._is_async:
            raise TypeError(
                f"{self.name} takes a Context, so it must be `async def`. "
                "Do its blocking work in trio.to_thread.run_sync."
            )
        parameters = inspect.signature(function).parameters
        hidden.add(self._context_name)
        self.parameters = [p for p in parameters.values() if p.name not in hidden]
        if any(p.kind in (_Parameter.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in self.parameters):
            raise TypeError(f"{self.name} must take its arguments by name")
        unannotated = parameters.keys() - hidden - self.hints.keys()
        if "self" in unannotated:
            raise TypeError(f"{self.name} takes `self`: register the method of an instance")
        if "ctx" in unannotated:
            raise TypeError(f"Annotate the `ctx` of {self.name} as trio_mcp.Context")
        self.description, self.described = _read_docstring(docstring)

    def call(self, arguments: JSONObject, ctx: Context) -> Awaitable[Any]:
        if self._context_name is not None:
            return self._function(**{**arguments, self._context_name: ctx})  # type: ignore[no-any-return]
        if self._is_async:
            return self._function(**arguments)  # type: ignore[no-any-return]
        threads: Threads = ctx.threads
        return threads.run(partial(self._function, **arguments), self.name)


class Signature:
    """A function's parameters: their schema, and reading JSON into them."""

    def __init__(self, function: Function, *, ignore_unknown: bool = False) -> None:
        fields: list[Any] = []
        for parameter in function.parameters:
            name = parameter.name
            if parameter.kind is _Parameter.VAR_KEYWORD:
                raise TypeError(f"{function.name} takes **{name}, so it needs `input_schema`")
            fields.append((name, function.hints.get(name, Any), _default(parameter.default)))
        struct = msgspec.defstruct(
            "Arguments", fields, kw_only=True, forbid_unknown_fields=not ignore_unknown
        )
        try:
            self.schema = schema_for(struct, closed=not ignore_unknown)
            refuse_hidden_fields(struct)
            self._decode = decoder_for(struct)
        except (TypeError, NameError) as error:
            raise TypeError(f"In the parameters of {function.name}: {error}") from None
        self._is_nested = not ignore_unknown and has_classes(
            list(self.schema["properties"].values())
        )
        self._has_decimals = holds(struct, Decimal)
        del self.schema["title"]
        if not self.schema.get("required"):
            self.schema.pop("required", None)
        for name, schema in self.schema["properties"].items():
            if name in function.described:
                schema["description"] = function.described[name]

    def bind(self, arguments: msgspec.Raw | bytes) -> JSONObject:
        """Validate as sent. Only if that fails, repair and validate again."""
        try:
            bound = self._decode(arguments)
        except msgspec.DecodeError, RecursionError, UnicodeDecodeError:
            arguments = repair_json(arguments, self.schema)
            try:
                bound = self._decode(arguments)
            except (msgspec.DecodeError, RecursionError) as error:
                self._refuse_undeclared(arguments)
                raise InvalidParamsError(f"Invalid arguments: {error!s:.500}") from None
        if self._is_nested:
            self._refuse_undeclared(arguments)
        if self._has_decimals:
            sent = parse_params(arguments, JSONObject, "arguments")
            if path := find_non_finite_decimal({k: getattr(bound, k, None) for k in sent}, sent):
                raise InvalidParamsError(f"Invalid arguments: `${path}` is not a finite number")
        return _asdict(bound)

    def _refuse_undeclared(self, arguments: msgspec.Raw | bytes) -> None:
        values = parse_params(arguments, JSONObject, "arguments")
        for _, name, schema in find_undeclared(values, self.schema):
            if schema.get("additionalProperties") is False:
                whose = f"fields of {schema['title']}" if "title" in schema else "arguments"
                raise InvalidParamsError(
                    f"Invalid arguments: unknown field `{name:.200}`. "
                    f"The {whose} are: {', '.join(schema['properties']) or 'none'}"
                )


def _is_context(hint: Any) -> bool:
    return hint is Context or (get_origin(hint) is not list and Context in get_args(hint))


def _default(value: Any) -> Any:
    if value is _Parameter.empty:
        return msgspec.NODEFAULT
    refuse_pydantic(value)
    try:
        hash(value)
    except TypeError:
        # A mutable default is copied, or it would carry what one user's call did to the next.
        return msgspec.field(default_factory=partial(deepcopy, value))
    return value


def _read_docstring(text: str | None) -> tuple[str | None, dict[str, str]]:
    """The description without its parameter section, and what that says of each parameter."""
    if not text or "\n" not in text:
        return text or None, {}
    parsed = docstring_parser.parse(text)
    if not parsed.params:
        return text, {}
    described = {p.arg_name: p.description for p in parsed.params if p.description}
    parsed.meta = [section for section in parsed.meta if section not in parsed.params]
    return docstring_parser.compose(parsed).strip() or None, described
