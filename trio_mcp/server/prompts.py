"""Prompts."""

from collections.abc import Callable
from typing import Any, TypedDict, Unpack

from .. import types
from ..tools.context import Context
from ..tools.function import Function, Signature
from ..tools.output import BLOCKS, as_block


class PromptOptions(TypedDict, total=False):
    name: str
    title: str
    description: str
    icons: list[types.Icon]
    meta: types.JSONObject
    rerun: bool


class Prompt:
    def __init__(self, function: Callable[..., Any], **options: Unpack[PromptOptions]) -> None:
        self.function = Function(function)
        self.signature = Signature(self.function)
        self.rerun = options.pop("rerun", False)
        schema = self.signature.schema
        required = schema.get("required", ())
        fields: dict[str, Any] = {
            "name": self.function.name,
            "description": self.function.description,
            "arguments": [
                types.PromptArgument(name, None, field.get("description"), name in required)
                for name, field in schema["properties"].items()
            ],
            **options,
        }
        self.definition = types.Prompt(**fields)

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
