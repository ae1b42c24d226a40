"""One struct for each method, which pairs its name with its params."""

from . import _client, _lifecycle, _server, _tasks
from ._base import TypedNotification, TypedRequest, WithMeta


class InitializeRequest(TypedRequest, tag="initialize"):
    params: _lifecycle.InitializeRequestParams


class DiscoverRequest(TypedRequest, tag="server/discover"):
    params: WithMeta | None = None


class PingRequest(TypedRequest, tag="ping"):
    params: WithMeta | None = None


class SetLevelRequest(TypedRequest, tag="logging/setLevel"):
    params: _lifecycle.SetLevelRequestParams


class SubscriptionsListenRequest(TypedRequest, tag="subscriptions/listen"):
    params: _lifecycle.SubscriptionsListenRequestParams


class ListToolsRequest(TypedRequest, tag="tools/list"):
    params: _server.PaginatedRequestParams | None = None


class CallToolRequest(TypedRequest, tag="tools/call"):
    params: _server.CallToolRequestParams


class ListResourcesRequest(TypedRequest, tag="resources/list"):
    params: _server.PaginatedRequestParams | None = None


class ListResourceTemplatesRequest(TypedRequest, tag="resources/templates/list"):
    params: _server.PaginatedRequestParams | None = None


class ReadResourceRequest(TypedRequest, tag="resources/read"):
    params: _server.ReadResourceRequestParams


class SubscribeRequest(TypedRequest, tag="resources/subscribe"):
    params: _server.ResourceRequestParams


class UnsubscribeRequest(TypedRequest, tag="resources/unsubscribe"):
    params: _server.ResourceRequestParams


class ListPromptsRequest(TypedRequest, tag="prompts/list"):
    params: _server.PaginatedRequestParams | None = None


class GetPromptRequest(TypedRequest, tag="prompts/get"):
    params: _server.GetPromptRequestParams


class CompleteRequest(TypedRequest, tag="completion/complete"):
    params: _server.CompleteRequestParams


class GetTaskRequest(TypedRequest, tag="tasks/get"):
    params: _tasks.TaskRequestParams


class UpdateTaskRequest(TypedRequest, tag="tasks/update"):
    params: _tasks.UpdateTaskRequestParams


class CancelTaskRequest(TypedRequest, tag="tasks/cancel"):
    params: _tasks.TaskRequestParams


class GetTaskPayloadRequest(TypedRequest, tag="tasks/result"):
    params: _tasks.TaskRequestParams


class ListTasksRequest(TypedRequest, tag="tasks/list"):
    params: _server.PaginatedRequestParams | None = None


class InitializedNotification(TypedNotification, tag="notifications/initialized"):
    params: WithMeta | None = None


class CancelledNotification(TypedNotification, tag="notifications/cancelled"):
    params: _lifecycle.CancelledNotificationParams


class ProgressNotification(TypedNotification, tag="notifications/progress"):
    params: _lifecycle.ProgressNotificationParams


class LoggingMessageNotification(TypedNotification, tag="notifications/message"):
    params: _lifecycle.LoggingMessageNotificationParams


class SubscriptionsAcknowledgedNotification(
    TypedNotification, tag="notifications/subscriptions/acknowledged"
):
    params: _lifecycle.SubscriptionsAcknowledgedNotificationParams


class ToolListChangedNotification(TypedNotification, tag="notifications/tools/list_changed"):
    params: WithMeta | None = None


class PromptListChangedNotification(TypedNotification, tag="notifications/prompts/list_changed"):
    params: WithMeta | None = None


class ResourceListChangedNotification(
    TypedNotification, tag="notifications/resources/list_changed"
):
    params: WithMeta | None = None


class ResourceUpdatedNotification(TypedNotification, tag="notifications/resources/updated"):
    params: _server.ResourceRequestParams


class RootsListChangedNotification(TypedNotification, tag="notifications/roots/list_changed"):
    params: WithMeta | None = None


class ElicitationCompleteNotification(TypedNotification, tag="notifications/elicitation/complete"):
    params: _client.ElicitationCompleteNotificationParams


class TaskStatusNotification(TypedNotification, tag="notifications/tasks/status"):
    params: _tasks.Task


_ToolRequest = ListToolsRequest | CallToolRequest
_PromptRequest = ListPromptsRequest | GetPromptRequest
_ResourceRequest = ListResourcesRequest | ListResourceTemplatesRequest | ReadResourceRequest
_OfferRequest = _ToolRequest | _PromptRequest | _ResourceRequest | CompleteRequest
_ListenRequest = SubscriptionsListenRequest | SubscribeRequest | UnsubscribeRequest
_ConnectionRequest = InitializeRequest | DiscoverRequest | PingRequest | SetLevelRequest
_TaskRequest = GetTaskRequest | GetTaskPayloadRequest | CancelTaskRequest | ListTasksRequest
_CallNotification = CancelledNotification | ProgressNotification | TaskStatusNotification

# What each side may send in some revision. `codec.parse(line, union)` picks by the method.
ClientRequest = (
    _ConnectionRequest | _OfferRequest | _ListenRequest | _TaskRequest | UpdateTaskRequest
)
ServerRequest = PingRequest | _tasks.InputRequest | _TaskRequest
ClientNotification = _CallNotification | InitializedNotification | RootsListChangedNotification
ServerNotification = (
    _CallNotification
    | ResourceListChangedNotification
    | ResourceUpdatedNotification
    | PromptListChangedNotification
    | ToolListChangedNotification
    | LoggingMessageNotification
    | ElicitationCompleteNotification
    | SubscriptionsAcknowledgedNotification
)
