"""What can change on a server, and how the wire says so."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from .. import codec, types
from .revisions import SUBSCRIPTION_ID

ChangeKind = Literal["tools", "prompts", "resources", "resource"]
_METHODS: dict[ChangeKind, str] = {
    "tools": "notifications/tools/list_changed",
    "prompts": "notifications/prompts/list_changed",
    "resources": "notifications/resources/list_changed",
    "resource": "notifications/resources/updated",
}
_KINDS = {method: kind for kind, method in _METHODS.items()}


class Change(Struct, frozen=True, repr_omit_defaults=True):
    """The list of tools, prompts or resources changed, or the one resource at `uri` did."""

    kind: ChangeKind
    uri: str | None = None

    @property
    def method(self) -> str:
        return _METHODS[self.kind]

    def notification(self, subscription_id: types.RequestId | None) -> codec.Notification:
        params: types.JSONObject = {} if self.uri is None else {"uri": self.uri}
        if subscription_id is not None:
            params["_meta"] = {SUBSCRIPTION_ID: subscription_id}
        return codec.Notification(self.method, params or None)


OF_LISTS = (Change("tools"), Change("prompts"), Change("resources"))


def read_change(notification: codec.Notification) -> Change | None:
    if (kind := _KINDS.get(notification.method)) == "resource":
        return Change("resource", codec.parse(notification.params, types.ResourceRequestParams).uri)
    return Change(kind) if kind else None


def from_filter(wanted: types.SubscriptionFilter) -> set[Change]:
    flags = wanted.tools_list_changed, wanted.prompts_list_changed, wanted.resources_list_changed
    lists = {change for change, is_wanted in zip(OF_LISTS, flags, strict=True) if is_wanted}
    return lists | {Change("resource", uri) for uri in wanted.resource_subscriptions or ()}


def to_filter(changes: Collection[Change]) -> types.SubscriptionFilter:
    tools, prompts, resources = (change in changes or None for change in OF_LISTS)
    uris = sorted(change.uri for change in changes if change.uri is not None)
    return types.SubscriptionFilter(tools, prompts, resources, uris or None)


def offered(change: Change, capabilities: types.ServerCapabilities) -> bool:
    if change.kind == "resource":
        return bool(capabilities.resources and capabilities.resources.subscribe)
    capability = getattr(capabilities, change.kind)
    return bool(capability and capability.list_changed)
