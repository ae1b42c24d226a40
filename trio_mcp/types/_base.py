"""What every wire type shares, and the small types that many of them use."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import UNSET, Struct, field

JSONObject = dict[str, Any]
RequestId = int | str
Cursor = ResultType = str


def nullable[C: type](name: str) -> Callable[[C], C]:
    """For an optional field that may be `null`: it reads as `None` when absent, as others do.

    msgspec goes to the slot and not through the attribute, so it still tells the two apart.
    """

    def decorate(cls: C) -> C:
        slot = getattr(cls, name)

        def read(self: object) -> Any:
            value = slot.__get__(self)
            return None if value is UNSET else value

        setattr(cls, name, property(read, slot.__set__))
        return cls

    return decorate


class Model(Struct, rename="camel", omit_defaults=True, repr_omit_defaults=True, gc=False):
    """snake_case in Python, camelCase on the wire. An absent field is `None`, and is not sent.

    JSON has no cycles, so the garbage collector need not visit these.
    """


class WithMeta(Model, kw_only=True):
    meta: JSONObject | None = field(default=None, name="_meta")


class Result(WithMeta, kw_only=True):
    result_type: str | None = None


class CacheableResult(Result, kw_only=True):
    ttl_ms: int | None = None
    cache_scope: Literal["public", "private"] | None = None


@nullable("data")
class Error(Model):
    code: int
    message: str
    data: Any = UNSET


class Icon(Model):
    src: str
    mime_type: str | None = None
    sizes: list[str] | None = None
    theme: Literal["light", "dark"] | None = None


class Described(WithMeta, kw_only=True):
    title: str | None = None
    description: str | None = None
    icons: list[Icon] | None = None


class _Typed(Model, tag_field="method", kw_only=True):
    """A whole message. `codec` has lighter envelopes that leave the payload unread."""

    jsonrpc: Literal["2.0"] | None = None

    @property
    def method(self) -> str:
        return str(self.__struct_config__.tag)


class TypedRequest(_Typed, kw_only=True):
    """Inside an `input_required` result, a request has neither `id` nor `jsonrpc`."""

    id: RequestId | None = None

    def __post_init__(self) -> None:
        if self.id is not None:
            self.jsonrpc = "2.0"


class TypedNotification(_Typed):
    def __post_init__(self) -> None:
        self.jsonrpc = "2.0"


EmptyResult = Result
RequestParams = NotificationParams = WithMeta
