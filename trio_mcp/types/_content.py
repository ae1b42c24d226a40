"""Content blocks, and the resources that they can carry."""

from base64 import b64decode
from collections.abc import Iterable
from typing import Any, Literal, Self

from msgspec import UNSET, to_builtins

from ._base import Described, JSONObject, Model, WithMeta, nullable

Role = Literal["user", "assistant"]


class Annotations(Model):
    audience: list[Role] | None = None
    priority: int | float | None = None
    last_modified: str | None = None


class Resource(Described):
    uri: str
    name: str
    mime_type: str | None = None
    size: int | None = None
    annotations: Annotations | None = None


class ResourceContents(WithMeta):
    """Becomes one of its two subclasses, which the wire tells apart by their fields alone."""

    uri: str
    text: str | None = None
    blob: str | None = None
    mime_type: str | None = None

    def __post_init__(self) -> None:
        if self.text is None and self.blob is None:
            raise ValueError("Resource contents need `text` or `blob`")
        self.__class__ = BlobResourceContents if self.text is None else TextResourceContents

    def to_bytes(self) -> bytes:
        return b64decode(self.blob or "") if self.text is None else self.text.encode()


class TextResourceContents(ResourceContents):
    pass


class BlobResourceContents(ResourceContents):
    pass


class TextContent(WithMeta, tag="text"):
    text: str
    annotations: Annotations | None = None
    type = property(lambda _: "text")


class _Media(WithMeta):
    data: str
    mime_type: str
    annotations: Annotations | None = None

    @classmethod
    def from_bytes(cls, data: bytes, mime_type: str) -> Self:
        # That is Base64, without the second copy that `b64encode(data).decode()` makes.
        return cls(to_builtins(memoryview(data)), mime_type)

    def to_bytes(self) -> bytes:
        return b64decode(self.data)


class ImageContent(_Media, tag="image"):
    type = property(lambda _: "image")


class AudioContent(_Media, tag="audio"):
    type = property(lambda _: "audio")


class ResourceLink(Resource, tag="resource_link"):
    type = property(lambda _: "resource_link")


class EmbeddedResource(WithMeta, tag="resource"):
    resource: ResourceContents
    annotations: Annotations | None = None
    type = property(lambda _: "resource")


class UnknownContent(JSONObject):
    """A block whose `type` no revision defines, kept whole. It can stand wherever a block can."""

    type = property(lambda self: self["type"])


ContentBlock = TextContent | ImageContent | AudioContent | ResourceLink | EmbeddedResource


class ToolUseContent(WithMeta, tag="tool_use"):
    id: str
    name: str
    input: JSONObject
    type = property(lambda _: "tool_use")


@nullable("structured_content")
class ToolResultContent(WithMeta, tag="tool_result"):
    tool_use_id: str
    content: list[ContentBlock]
    structured_content: Any = UNSET
    is_error: bool | None = None
    type = property(lambda _: "tool_result")


SamplingMessageContentBlock = (
    TextContent | ImageContent | AudioContent | ToolUseContent | ToolResultContent
)


def text_of(blocks: Iterable[object]) -> str:
    return "\n".join([block.text for block in blocks if isinstance(block, TextContent)])
