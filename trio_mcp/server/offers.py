"""What prompts and resources have in common."""

from collections.abc import Callable, Iterable
from typing import Any, TypedDict

from .. import types
from .._misuse import words
from ..tools.function import Function, Signature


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
