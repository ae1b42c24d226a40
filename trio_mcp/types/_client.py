"""What a server can ask of a client: elicitation, sampling and roots."""

from typing import Literal

from ._base import JSONObject, Model, Result, WithMeta
from ._content import Role, SamplingMessageContentBlock, text_of
from ._server import TaskMetadata, Tool


class ElicitRequestParams(WithMeta):
    """Becomes one of its two subclasses; `mode` is optional for a form, so it cannot be a tag."""

    message: str
    requested_schema: JSONObject | None = None
    mode: Literal["form", "url"] | None = None
    url: str | None = None
    elicitation_id: str | None = None
    task: TaskMetadata | None = None

    def __post_init__(self) -> None:
        is_url = self.mode == "url"
        if (self.url if is_url else self.requested_schema) is None:
            raise ValueError("An elicitation needs `requestedSchema`, or `url` in URL mode")
        self.__class__ = ElicitRequestURLParams if is_url else ElicitRequestFormParams


class ElicitRequestFormParams(ElicitRequestParams):
    pass


class ElicitRequestURLParams(ElicitRequestParams):
    pass


class ElicitResult(Result):
    action: Literal["accept", "decline", "cancel"]
    content: JSONObject | None = None


class ElicitationCompleteNotificationParams(WithMeta):
    elicitation_id: str


class SamplingMessage(WithMeta):
    role: Role
    content: SamplingMessageContentBlock | list[SamplingMessageContentBlock]

    @property
    def text(self) -> str:
        """The text blocks, a line each."""
        return text_of(self.content if isinstance(self.content, list) else [self.content])


class ModelHint(Model):
    name: str | None = None


class ModelPreferences(Model):
    hints: list[ModelHint] | None = None
    cost_priority: int | float | None = None
    speed_priority: int | float | None = None
    intelligence_priority: int | float | None = None


class ToolChoice(Model):
    mode: Literal["auto", "required", "none"] | None = None


class CreateMessageRequestParams(WithMeta):
    messages: list[SamplingMessage]
    max_tokens: int
    system_prompt: str | None = None
    model_preferences: ModelPreferences | None = None
    include_context: Literal["none", "thisServer", "allServers"] | None = None
    temperature: int | float | None = None
    stop_sequences: list[str] | None = None
    metadata: JSONObject | None = None
    tools: list[Tool] | None = None
    tool_choice: ToolChoice | None = None
    task: TaskMetadata | None = None


class CreateMessageResult(SamplingMessage):
    model: str
    stop_reason: str | None = None


class Root(WithMeta):
    uri: str
    name: str | None = None


class ListRootsResult(Result):
    roots: list[Root]
