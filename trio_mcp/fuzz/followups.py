"""The client's next turn in an exchange: the next page, a retry with input, or an answer.

Each goes in the ledger's outbox, for the session to send. The step's manner says how well the part
is played, and `answers` has the words for it.
"""

from typing import Any

from .. import errors
from . import answers, pagination
from .case import CALLS, LISTS, MODERN, Message, encode
from .expect import RESPONSE, Sent
from .ledger import Ledger

_MAX_ROUNDS = 5


def follow(ledger: Ledger, sent: Sent) -> None:
    """Go on from a request that has just been answered, if its result asks for that."""
    if sent.flaw or sent.cancelled or sent.barrier or sent.manner == "abandon":
        return
    if not isinstance(result := sent.result, dict) or "error" in (sent.response or ()):
        return
    if sent.method in LISTS:
        if (cursor := pagination.next_cursor(ledger, sent, result)) is not None:
            _continue(ledger, sent, sent.params | {"cursor": cursor})
    elif result.get("resultType") == "input_required" and ledger.revision == MODERN:
        _retry(ledger, sent, result)


def _retry(ledger: Ledger, sent: Sent, result: dict[str, Any]) -> None:
    if sent.method not in CALLS or sent.rounds >= _MAX_ROUNDS:
        return
    for _ in range(2 if sent.manner == "twice" else 1):
        salt = len(sent.message.data) + (sent.id if type(sent.id) is int else 0)
        params = answers.retry(sent.params, result, sent.manner, salt)
        follower = _continue(ledger, sent, params)
        follower.tampered = params.get("requestState") != result.get("requestState")
        follower.manner = "accept" if sent.manner in ("twice", "omit") else sent.manner


def _continue(ledger: Ledger, sent: Sent, params: dict[str, Any]) -> Sent:
    meta = {key: v for key, v in params.get("_meta", {}).items() if key != "progressToken"}
    progress = "progressToken" in params.get("_meta", {})
    body = ledger.writer.request(sent.method, params | {"_meta": meta}, progress=progress)
    follower = ledger.read(Message(encode(body)))
    follower.rounds, follower.stale_pages = sent.rounds + 1, sent.stale_pages
    follower.seen, follower.scope = sent.seen, sent.scope
    ledger.outbox.append(follower)
    return follower


def answer(ledger: Ledger, message: dict[str, Any]) -> None:
    """Respond to a request of the server's."""
    method = str(message["method"])
    reply: dict[str, Any] = {"jsonrpc": "2.0", "id": message["id"]}
    patient = sum(sent.flaw == RESPONSE for sent in ledger.current) < 4 * _MAX_ROUNDS
    if ledger.manner == "junk":
        # A server may ignore a malformed answer, and go on waiting for a proper one.
        ledger.release()
    willing = patient and ledger.manner not in ("omit", "abandon")
    if method == "ping" or (method in answers.NEEDS and willing):
        reply["result"] = answers.answer(message, ledger.manner)
    else:
        reply["error"] = {"code": errors.METHOD_NOT_FOUND, "message": "Not supported"}
    copies = 2 if ledger.manner == "twice" else 1
    ledger.outbox += [Sent(Message(encode(reply)), flaw=RESPONSE) for _ in range(copies)]
