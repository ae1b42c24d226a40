"""What a server offers besides tools: prompts and resources."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import PurePath
from typing import Any, Literal, TypedDict, Unpack

import msgspec

from .. import codec, types
from .._misuse import expect, words
from .._protocol.paths import fold, folded_spellings
from .._protocol.uri_template import TemplateIndex, UriTemplate
from ..tools.function import Function, Signature
from ..tools.output import BLOCKS, as_block, as_json, classes_of
from .context import RequestContext


class OfferOptions(TypedDict, total=False):
    name: str
    title: str
    description: str
    icons: list[types.Icon]
    meta: types.JSONObject
    #: OAuth scopes that a user needs to see and use it.
    scopes: Iterable[str]
    rerun: bool


class Offer:
    """A published function. `fields` are the options that go into its definition."""

    needs_approval = False

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.function = Function(function)
        self.signature = Signature(self.function)
        self.rerun: bool = options.pop("rerun", False)
        self.scopes = words(options.pop("scopes", ()))
        defaults = {"name": self.function.name, "description": self.function.description}
        self.fields: dict[str, Any] = defaults | options


class Prompt(Offer):
    def __init__(self, function: Callable[..., Any], **options: Unpack[OfferOptions]) -> None:
        super().__init__(function, dict(options))
        required = self.signature.schema.get("required", ())
        arguments = [
            types.PromptArgument(name, None, field.get("description"), name in required)
            for name, field in self.signature.schema["properties"].items()
        ]
        self.definition = types.Prompt(**{"arguments": arguments, **self.fields})

    async def call(self, arguments: types.JSONObject, ctx: RequestContext) -> types.Result:
        value = await self.function.call(arguments, ctx)
        if isinstance(value, types.GetPromptResult):
            return value
        items = value if isinstance(value, list | tuple) else [value]
        return types.GetPromptResult(list(map(_message, items)), self.definition.description)


def _message(item: object) -> types.PromptMessage:
    """Text and content blocks are the user's."""
    if isinstance(item, types.PromptMessage):
        return types.PromptMessage(item.role, as_block(item.content))
    if not isinstance(as_block(item), BLOCKS):
        raise TypeError(f"A prompt returns text, content or PromptMessage, not {type(item)}")
    return types.PromptMessage("user", as_block(item))


class ResourceOptions(OfferOptions, total=False):
    mime_type: str
    annotations: types.Annotations
    #: Seconds for which a client may reuse what it read, and whether users may share that.
    cache_ttl: float
    cache_scope: Literal["public", "private"]
    #: Let through values such as `../x` and `/etc`, for variables that are not file paths.
    unsafe_paths: bool


class Resource(Offer):
    def __init__(
        self, uri: str, function: Callable[..., Any], **options: Unpack[ResourceOptions]
    ) -> None:
        if ":" not in uri:
            raise ValueError(f"{uri!r} is not a URI: it needs a scheme, as in notes://{uri}")
        self.template, self.folded = UriTemplate(uri), UriTemplate(uri, fold)
        self.unsafe_paths = options.pop("unsafe_paths", False)
        self._ttl_ms = round(options.pop("cache_ttl", 0) * 1000)
        self._cache_scope = options.pop("cache_scope", None)
        super().__init__(function, dict(options))
        if self.scopes and self._cache_scope == "public":
            raise ValueError(f'{uri} has `scopes`, so its `cache_scope` cannot be "public"')
        self._returns = classes_of(self.function.hints.get("return", Any))
        variables = {*self.template.required, *self.template.optional}
        needed = set(self.signature.schema.get("required", ())) - set(self.template.required)
        if odd := needed | (variables - self.signature.schema["properties"].keys()):
            raise TypeError(f"{uri} and {self.function.name} disagree on {', '.join(sorted(odd))}")
        kind = types.ResourceTemplate if variables else types.Resource
        self.definition = kind(uri, **self.fields)

    async def call(self, arguments: types.JSONObject, ctx: RequestContext) -> types.Result:
        uri = ctx.known_params.uri
        try:
            value = await self.function.call(arguments, ctx)
        except FileNotFoundError:
            value = None
        if value is None:
            raise ctx.revision.not_found(uri)
        if isinstance(value, types.ReadResourceResult):
            return value
        own = (types.ResourceContents, *BLOCKS)
        several = isinstance(value, list | tuple) and any(isinstance(item, own) for item in value)
        for item in value if several else ():
            expect("contents", item, types.ResourceContents | str | bytes, "ResourceContents")
        contents = [self._contents(uri, item) for item in (value if several else [value])]
        return types.ReadResourceResult(
            contents, ttl_ms=self._ttl_ms, cache_scope=self._cache_scope
        )

    def usual_uris(self, arguments: types.JSONObject) -> set[str]:
        """Where a value was converted, as `1e0` is to 1: the URIs as people would write them."""
        values = {name: arguments[name] for name in self.template.required}
        if all(type(value) is str for value in values.values()):
            return set()
        short = {k: _digits(v) for k, v in values.items() if isinstance(v, float | Decimal)}
        forms = (codec.parse(codec.encode(form)) for form in (values, values | short))
        return {self.template.fill({k: _text(v) for k, v in form.items()}) for form in forms}

    def _contents(self, uri: str, value: Any) -> types.ResourceContents:
        mime_type = self.definition.mime_type
        if isinstance(value, types.ResourceContents):
            return value
        if isinstance(value, bytes | bytearray):
            blob = msgspec.to_builtins(value)
            return types.ResourceContents(uri, None, blob, mime_type or "application/octet-stream")
        if isinstance(value, str):
            return types.ResourceContents(uri, value, None, mime_type or "text/plain")
        if isinstance(value, PurePath):
            raise TypeError(f"{self.function.name} returns a path: return what the file holds")
        data, _ = as_json(value, self._returns)
        return types.ResourceContents(uri, data.decode(), None, mime_type or "application/json")


def _digits(value: float | Decimal) -> str:
    """A number with no exponent and no zero or sign to spare, unless that would be very long."""
    if abs((number := Decimal(str(value or 0))).adjusted()) > 100:
        return str(value)
    return text.rstrip("0").rstrip(".") if "." in (text := f"{number:f}") else text


def _text(value: object) -> str:
    return value if isinstance(value, str) else codec.encode(value).decode()


class Resources:
    """Finds a URI's resource without trying each template.

    Of those that fit, the one with the longest literal start wins, and then the narrowest.
    """

    def __init__(self) -> None:
        self.fixed: dict[str, Resource] = {}
        self.templates: dict[str, Resource] = {}
        self._index, self._folded = TemplateIndex[Resource](), TemplateIndex[Resource]()
        #: How many have scopes.
        self.guarded = 0

    def add(self, uri: str, resource: Resource) -> None:
        if uri in self.fixed or uri in self.templates:
            raise ValueError(f"There is already a resource {uri}")
        is_fixed = isinstance(resource.definition, types.Resource)
        (self.fixed if is_fixed else self.templates)[uri] = resource
        if not is_fixed:
            self._index.add(resource.template, resource)
        self._folded.add(resource.folded, resource)
        self.guarded += bool(resource.scopes)

    def remove(self, uri: str) -> None:
        if (resource := self.fixed.pop(uri, None)) is None:
            self._index.remove((resource := self.templates.pop(uri)).template)
        self._folded.remove(resource.folded)
        self.guarded -= bool(resource.scopes)

    def find(self, uri: str) -> tuple[Resource, dict[str, str]] | None:
        if resource := self.fixed.get(uri):
            return resource, {}
        return self._index.find(uri)

    def scopes_for(self, uri: str) -> frozenset[str]:
        """Those of its resource, and of any other that fits it with a start at least as long.

        `file://{+path}` reads the same file for `%73ecret` and `./secret` as for `secret`.
        """
        if not self.guarded or (found := self.find(uri)) is None:
            return frozenset()
        scopes, template = (resource := found[0]).scopes, resource.template
        start = len(resource.folded.prefix)
        for spelling in folded_spellings(uri, template.prefix) if template.required else ():
            # A function may ignore a closing slash, unless two templates differ by just that.
            toggled = spelling[:-1] if spelling.endswith("/") else f"{spelling}/"
            for text in (spelling, toggled):
                for other, _ in self._folded.matches(text):
                    if len(other.folded.prefix) < start:
                        break
                    shorter, longer = sorted((template.outline, other.template.outline))
                    is_its_folder = text is spelling and other.template.outline == longer
                    if f"{shorter}/" != longer or is_its_folder:
                        scopes |= other.scopes
        return scopes
