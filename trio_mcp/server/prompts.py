"""Prompts."""

from collections.abc import Callable
from typing import Any, Unpack

from .. import types
from ..tools.context import Context
from ..tools.output import BLOCKS, as_block
from .offers import Offer, OfferOptions


class Prompt(Offer):
    def __init__(self, function: Callable[..., Any], **options: Unpack[OfferOptions]) -> None:
        super().__init__(function, dict(options))
        required = self.signature.schema.get("required", ())
        arguments = [
            types.PromptArgument(name, None, field.get("description"), name in required)
            for name, field in self.signature.schema["properties"].items()
        ]
        self.definition = types.Prompt(**{"arguments": arguments, **self.fields})

    async def get(self, arguments: types.JSONObject, ctx: Context) -> types.GetPromptResult:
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
