"""Calls that go on past one exchange: input rounds and tasks."""

from typing import Literal

from msgspec import UNSET, UnsetType

from ._base import Error, JSONObject, Result, TypedRequest, WithMeta
from ._client import CreateMessageRequestParams, ElicitRequestParams
from ._server import PaginatedResult

TaskStatus = Literal["working", "input_required", "completed", "failed", "cancelled"]


class ElicitRequest(TypedRequest, tag="elicitation/create"):
    params: ElicitRequestParams


class CreateMessageRequest(TypedRequest, tag="sampling/createMessage"):
    params: CreateMessageRequestParams


class ListRootsRequest(TypedRequest, tag="roots/list"):
    params: WithMeta | None = None


InputRequest = ElicitRequest | CreateMessageRequest | ListRootsRequest
InputRequests = dict[str, InputRequest]
# Only the question says which type its answer has.
InputResponse = JSONObject
InputResponses = dict[str, InputResponse]


class InputRequiredResult(Result):
    input_requests: InputRequests | None = None
    request_state: str | None = None

    def __post_init__(self) -> None:
        if self.result_type is None:
            self.result_type = "input_required"


class Task(Result):
    """A task of the tasks extension, or of 2025-11-25, which has `ttl` and `poll_interval`."""

    task_id: str
    status: TaskStatus
    created_at: str
    last_updated_at: str
    status_message: str | None = None
    ttl_ms: int | UnsetType | None = UNSET
    poll_interval_ms: int | None = None
    input_requests: InputRequests | None = None
    result: JSONObject | None = None
    error: Error | None = None
    ttl: int | UnsetType | None = UNSET
    poll_interval: int | None = None


class CreateTaskResult(Result):
    """The form of 2025-11-25. The extension sends a bare `Task` whose `result_type` is "task"."""

    task: Task


class ListTasksResult(PaginatedResult):
    tasks: list[Task]


class TaskRequestParams(WithMeta):
    task_id: str


class UpdateTaskRequestParams(TaskRequestParams):
    input_responses: InputResponses


GetTaskResult = CancelTaskResult = TaskStatusNotificationParams = Task
GetTaskPayloadResult = JSONObject
