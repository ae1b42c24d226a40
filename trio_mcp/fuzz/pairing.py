"""Pairing each response with its request, which must get one, under its own id.

An id that we never sent may be one of ours that was altered, or the answer to something flawed;
failing both, the response is unexpected. What a paired response says is judged in `replies`.
"""

import re
from typing import Any

import trio

from . import replies, shapes
from .case import ABSENT, LISTEN, MODERN, dig, is_id
from .expect import LARGE_ID, Sent
from .ledger import Ledger


def settle(ledger: Ledger, message: dict[str, Any], origin: Sent | None, size: int) -> Sent | None:
    """Judge a response. Returns its request, if this is the first response to one."""
    id = message.get("id")
    sent = ledger.requests.get(id) if is_id(id) else None
    refused = origin and (origin.murky or origin.status >= 400) and not origin.members
    sent = sent or (origin if refused else None)
    sent = sent or _stray(ledger, message, origin)
    if ("result" in message) == ("error" in message):
        detail = "A response needs exactly one of result and error."
        ledger.flag("message-shape", "result or error", detail, sent)
    if sent is None:
        return None
    if origin and origin.id is not ABSENT and origin is not sent and not origin.flaw:
        detail = f"The response for id {id!r} came on the stream of request {origin.id!r}."
        ledger.flag("wrong-answer", "stream", detail, sent)
    if sent.response is not None:
        if not sent.murky:
            cause = "after a cancellation" if sent.cancelled else sent.subject
            ledger.flag("duplicate-response", cause, f"Id {id!r} was answered twice.", sent)
        return None
    sent.response, sent.size, ledger.answered = message, size, sent
    ledger.owed.pop(sent.id, None)
    now = trio.current_time()
    if not sent.barrier:
        ledger.moved = now
    for target in sent.after:
        target.cancel_seen = target.cancel_seen or now
    if sent.cancelled and sent.method != LISTEN and "result" in message:
        ledger.after_cancel(sent, "a response")
    if "error" in message:
        _error(ledger, sent, message["error"])
    elif "result" in message:
        result = message["result"]
        ledger.report(replies.judge_result(sent, result, ledger.revision, ledger.catalog), sent)
    return sent


def _error(ledger: Ledger, sent: Sent, error: Any) -> None:
    if fault := shapes.fault(ledger.revision, "error", str(dig(error, "code")), error):
        ledger.flag("message-shape", f"error, {fault[0]}", f"{fault[1]}.", sent)
    elif ledger.case and not ledger.case.bare and not ledger.session_ended and not ledger.spent:
        ledger.report(replies.judge_error(sent, error, ledger.revision, ledger.catalog), sent)
        if ledger.revision == MODERN:
            ledger.report(replies.judge_header_error(sent, error["code"], ledger.catalog), sent)


def _stray(ledger: Ledger, message: dict[str, Any], origin: Sent | None) -> Sent | None:
    """Find the request behind a response with an id that we never sent, if there is one."""
    id = message.get("id")
    if is_id(id) and id in ledger.aliases:
        return None
    waiting = [s for s in ledger.current if s.id is not ABSENT and s.response is None]
    for sent in [origin] if origin in waiting else waiting:
        if sent and not sent.murky and id is not None and _resembles(id, sent.id):
            if sent.flaw == LARGE_ID and "error" in message:
                return sent
            cause = f"{_kind(sent.id)} came back as {_kind(id)}"
            ledger.flag("id-changed", cause, f"Id {sent.id!r:.80} came back as {id!r:.80}.", sent)
            return sent
    if flawed := [sent for sent in ledger.current if sent.flaw or sent.murky]:
        # An error without an id is an answer to whatever could not be read.
        for sent in flawed if not is_id(id) else ():
            if ledger.owed.pop(sent.id, None):
                break
        return None
    notified = any(sent.id is ABSENT for sent in ledger.current)
    if id is None and "error" in message and not notified:
        return None
    cause = "to a notification" if notified and id is None else "with an unknown id"
    detail = f"The server sent a response with id {id!r:.80}, which no request had."
    ledger.flag("unexpected-response", cause, detail, origin, doubtful=True)
    return None


def _kind(id: Any) -> str:
    return "a string" if isinstance(id, str) else "a number"


def _resembles(got: Any, sent: int | str) -> bool:
    """Whether `got` is what `sent` becomes when a server converts, trims or rounds it."""
    if isinstance(got, str) and isinstance(sent, str):
        plain = [re.sub(r"[^a-z0-9]", "", text.lower()) for text in (got, sent)]
        return plain[0] == plain[1] or (len(got) > 8 and sent.startswith(got))
    try:
        return float(got) == float(sent) or (int(got) - int(sent)) % 2**32 == 0
    except TypeError, ValueError, OverflowError:
        return False
