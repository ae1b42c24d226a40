"""Judging the server's own requests and notifications.

Each must have its revision's shape, and must have been asked for: by a progress token, a
subscription, a log level or a declared capability. After a flawed message nobody can say what the
server took us to ask for, so most of these rules then rest.
"""

from typing import Any

import trio

from . import shapes
from .answers import NEEDS
from .case import LISTEN, META, MODERN, dig, is_id
from .expect import Sent
from .ledger import Ledger

_SUBSCRIBED = {
    "notifications/tools/list_changed": "toolsListChanged",
    "notifications/prompts/list_changed": "promptsListChanged",
    "notifications/resources/list_changed": "resourcesListChanged",
    "notifications/resources/updated": "resourceSubscriptions",
}
_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
_SUBSCRIPTION = META + "subscriptionId"


def judge(ledger: Ledger, message: dict[str, Any], origin: Sent | None) -> None:
    method, params = str(message["method"]), message.get("params", {})
    modern = ledger.revision == MODERN
    if fault := shapes.fault(ledger.revision, "params", method, params):
        if not (method == "notifications/progress" and ledger.has_flaw):
            ledger.flag("message-shape", f"{method}, {fault[0]}", f"{fault[1]}.", origin)
    elif "id" in message and (method.startswith("notifications/") or not is_id(message["id"])):
        ledger.flag("message-shape", f"{method} id", f"It has the id {message['id']!r}.", origin)
    elif method == "notifications/progress":
        _progress(ledger, params, origin)
    elif modern and (method in _SUBSCRIBED or method == _ACKNOWLEDGED):
        _subscribed(ledger, method, params)
    elif modern and method == "notifications/message" and not _may_log(ledger):
        detail = "A log message came, though no request had set a logLevel."
        ledger.flag("logging", "not asked for", detail, origin, doubtful=True)
    if is_id(message.get("id")):
        _request(ledger, method, origin)


def _may_log(ledger: Ledger) -> bool:
    return any(sent.flaw or dig(sent.params, "_meta", META + "logLevel") for sent in ledger.current)


def _request(ledger: Ledger, method: str, origin: Sent | None) -> None:
    ledger.moved = trio.current_time()
    need = NEEDS.get(method)
    if ledger.revision == MODERN and not ledger.has_flaw:
        detail = f"The server sent the request {method}; this revision has input_required."
        ledger.flag("client-capability", "a request", detail, origin, doubtful=True)
    elif need and need not in ledger.declared:
        detail = f"The server asked for {need}, which the client did not declare."
        ledger.flag("client-capability", need, detail, origin, advisory=True)


def _progress(ledger: Ledger, params: dict[str, Any], origin: Sent | None) -> None:
    token, value = params["progressToken"], params["progress"]
    if (sent := ledger.tokens.get(token)) is None:
        if token not in ledger.aliases and not ledger.has_flaw:
            detail = f"Progress named the token {token!r:.80}, which no request had."
            ledger.flag("progress", "unknown token", detail, origin, doubtful=True)
        return
    # Two HTTP streams have no order between them.
    if origin in (None, sent) and not sent.flaw:
        if sent.cancelled:
            ledger.after_cancel(sent, "progress")
        elif sent.response is not None:
            detail = "Progress came after the response."
            ledger.flag("progress", f"{sent.subject}, after the response", detail, sent)
        if sent.progress and value <= sent.progress[-1]:
            detail = f"Progress went from {sent.progress[-1]} to {value}."
            ledger.flag("progress", f"{sent.subject}, not rising", detail, sent)
    sent.progress.append(value)
    if sent.id in ledger.owed:
        ledger.moved = trio.current_time()


def _subscribed(ledger: Ledger, method: str, params: dict[str, Any]) -> None:
    id = dig(params, "_meta", _SUBSCRIPTION)
    sent = ledger.requests.get(id) if is_id(id) else None
    problem = None
    if sent is None or sent.method != LISTEN:
        if not ledger.has_flaw and not (is_id(id) and id in ledger.aliases):
            detail = f"{method} came with the subscription id {id!r:.80}, which names none."
            ledger.flag("subscription", "no such subscription", detail, None, doubtful=True)
        return
    wanted = dig(sent.params, "notifications")
    if sent.flaw:
        pass
    elif sent.response is not None:
        problem = "after its end"
    elif method == _ACKNOWLEDGED:
        granted = [key for key in _SUBSCRIBED.values() if params["notifications"].get(key)]
        if sent.acknowledged or not all(wanted.get(key) for key in granted):
            problem = "twice" if sent.acknowledged else "with more than was asked for"
    elif not sent.acknowledged:
        problem = "before the acknowledgment"
    elif not wanted.get(_SUBSCRIBED[method]):
        problem = "though it was not asked for"
    elif sent.cancelled:
        ledger.after_cancel(sent, "a notification")
    if problem:
        ledger.flag("subscription", problem, f"{method} came {problem}.", sent)
    sent.acknowledged |= method == _ACKNOWLEDGED
    ledger.owed.pop(sent.id, None)
    ledger.moved = trio.current_time()
