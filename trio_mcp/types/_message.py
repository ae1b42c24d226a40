"""Bases of the whole messages. `codec` has lighter envelopes that leave the payload unread."""

from typing import Literal

from ._base import Model, RequestId


class _Typed(Model, tag_field="method", kw_only=True):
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
