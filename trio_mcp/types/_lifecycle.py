"""Handshakes, capabilities, and the notices that steer a connection."""

from typing import Any, Literal

from ._base import CacheableResult, Icon, JSONObject, Model, RequestId, Result, WithMeta

ProgressToken = int | str
LoggingLevel = Literal[
    "debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"
]


class Implementation(Model):
    name: str
    version: str
    title: str | None = None
    description: str | None = None
    website_url: str | None = None
    icons: list[Icon] | None = None


class ListCapability(Model):
    list_changed: bool | None = None


class ResourcesCapability(ListCapability):
    subscribe: bool | None = None


class SamplingCapability(Model):
    context: JSONObject | None = None
    tools: JSONObject | None = None


class ElicitationCapability(Model):
    form: JSONObject | None = None
    url: JSONObject | None = None


class _Capabilities(Model, kw_only=True):
    experimental: JSONObject | None = None
    extensions: JSONObject | None = None
    tasks: JSONObject | None = None


class ClientCapabilities(_Capabilities):
    roots: ListCapability | None = None
    sampling: SamplingCapability | None = None
    elicitation: ElicitationCapability | None = None


class ServerCapabilities(_Capabilities):
    tools: ListCapability | None = None
    prompts: ListCapability | None = None
    resources: ResourcesCapability | None = None
    logging: JSONObject | None = None
    completions: JSONObject | None = None


class InitializeRequestParams(WithMeta):
    protocol_version: str
    capabilities: ClientCapabilities
    client_info: Implementation


class InitializeResult(Result):
    protocol_version: str
    capabilities: ServerCapabilities
    server_info: Implementation
    instructions: str | None = None


class DiscoverResult(CacheableResult):
    supported_versions: list[str]
    capabilities: ServerCapabilities
    instructions: str | None = None


class CancelledNotificationParams(WithMeta):
    request_id: RequestId | None = None
    reason: str | None = None


class ProgressNotificationParams(WithMeta):
    progress_token: ProgressToken
    progress: int | float
    total: int | float | None = None
    message: str | None = None


class SetLevelRequestParams(WithMeta):
    level: LoggingLevel


class LoggingMessageNotificationParams(WithMeta):
    level: LoggingLevel
    data: Any
    logger: str | None = None


class SubscriptionFilter(Model):
    tools_list_changed: bool | None = None
    prompts_list_changed: bool | None = None
    resources_list_changed: bool | None = None
    resource_subscriptions: list[str] | None = None
    task_ids: list[str] | None = None


class SubscriptionsListenRequestParams(WithMeta):
    notifications: SubscriptionFilter


SubscriptionsAcknowledgedNotificationParams = SubscriptionsListenRequestParams
SubscriptionsListenResult = Result
