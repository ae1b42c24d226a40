"""What a server offers: tools, resources, prompts and completion."""

from typing import Any

from msgspec import UNSET

from ._base import CacheableResult, Described, JSONObject, Model, Result, WithMeta, nullable
from ._content import Annotations, ContentBlock, Resource, ResourceContents, Role, text_of


class PaginatedRequestParams(WithMeta):
    cursor: str | None = None


class PaginatedResult(CacheableResult, kw_only=True):
    next_cursor: str | None = None


class InputResponseRequestParams(WithMeta, kw_only=True):
    # Only the question says which type its answer has.
    input_responses: dict[str, JSONObject] | None = None
    request_state: str | None = None


class ToolAnnotations(Model):
    title: str | None = None
    read_only_hint: bool | None = None
    destructive_hint: bool | None = None
    idempotent_hint: bool | None = None
    open_world_hint: bool | None = None


class ToolExecution(Model):
    task_support: str | None = None


class Tool(Described):
    name: str
    input_schema: JSONObject
    output_schema: JSONObject | None = None
    annotations: ToolAnnotations | None = None
    execution: ToolExecution | None = None


class ListToolsResult(PaginatedResult):
    tools: list[Tool]


class TaskMetadata(Model):
    ttl: int | None = None


class CallToolRequestParams(InputResponseRequestParams):
    name: str
    arguments: JSONObject | None = None
    task: TaskMetadata | None = None


@nullable("structured_content")
class CallToolResult(Result):
    content: list[ContentBlock]
    structured_content: Any = UNSET
    is_error: bool | None = None

    @property
    def text(self) -> str:
        """The text blocks, a line each."""
        return text_of(self.content)


class ResourceTemplate(Described):
    uri_template: str
    name: str
    mime_type: str | None = None
    annotations: Annotations | None = None


class ListResourcesResult(PaginatedResult):
    resources: list[Resource]


class ListResourceTemplatesResult(PaginatedResult):
    resource_templates: list[ResourceTemplate]


class ResourceRequestParams(WithMeta):
    uri: str


class ReadResourceRequestParams(InputResponseRequestParams):
    uri: str


class ReadResourceResult(CacheableResult):
    contents: list[ResourceContents]

    @property
    def text(self) -> str:
        """The text contents, a line each."""
        return "\n".join(item.text for item in self.contents if item.text is not None)


class PromptArgument(Model):
    name: str
    title: str | None = None
    description: str | None = None
    required: bool | None = None


class Prompt(Described):
    name: str
    arguments: list[PromptArgument] | None = None


class PromptMessage(Model):
    role: Role
    content: ContentBlock


class ListPromptsResult(PaginatedResult):
    prompts: list[Prompt]


class GetPromptRequestParams(InputResponseRequestParams):
    name: str
    arguments: dict[str, str] | None = None


class GetPromptResult(Result):
    messages: list[PromptMessage]
    description: str | None = None

    @property
    def text(self) -> str:
        """The text of the messages, a line each."""
        return text_of(message.content for message in self.messages)


class PromptReference(Model, tag="ref/prompt"):
    name: str
    title: str | None = None


class ResourceTemplateReference(Model, tag="ref/resource"):
    uri: str


class CompletionArgument(Model):
    name: str
    value: str


class CompletionContext(Model):
    arguments: dict[str, str] | None = None


class CompleteRequestParams(WithMeta):
    ref: PromptReference | ResourceTemplateReference
    argument: CompletionArgument
    context: CompletionContext | None = None


class Completion(Model):
    values: list[str]
    total: int | None = None
    has_more: bool | None = None


class CompleteResult(Result):
    completion: Completion


ResourceReference = ResourceTemplateReference
SubscribeRequestParams = UnsubscribeRequestParams = ResourceRequestParams
ResourceUpdatedNotificationParams = ResourceRequestParams
