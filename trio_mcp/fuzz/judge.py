"""The ledger of one connection: every message in, every broken rule out. No I/O.

It also plays the client's part in exchanges with several turns, by putting the next page request,
retry or answer in `outbox`.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import msgspec
import trio

from .. import errors
from .._protocol.framing import Oversized
from . import answers, replies, shapes
from .case import (
    ABSENT,
    CALLS,
    CANCELLED,
    LEGACY,
    LISTEN,
    LISTS,
    META,
    MODERN,
    Case,
    Message,
    Writer,
    dig,
    encode,
    is_id,
    loose,
)
from .catalog import Catalog
from .checks import Violation
from .expect import LARGE_ID, Sent, read

MAX_PAGES = 3000
_MAX_STALE_PAGES = 200
_MAX_ROUNDS = 5
_MAX_VIOLATIONS = 200
_REMEMBERED = 4000
# Messages that were already on their way when the server read a cancellation.
_CANCEL_GRACE = 0.12
_SUBSCRIBED = {
    "notifications/tools/list_changed": "toolsListChanged",
    "notifications/prompts/list_changed": "promptsListChanged",
    "notifications/resources/list_changed": "resourcesListChanged",
    "notifications/resources/updated": "resourceSubscriptions",
}
_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
_SUBSCRIPTION = META + "subscriptionId"


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _decode(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:  # It refuses lone surrogates and huge numbers, which JSON allows.
        return json.loads(data.decode(), parse_constant=_no_constant, parse_int=_any_integer)


def _any_integer(digits: str) -> int:
    return int(digits[:4000])


class Judge:
    def __init__(self, catalog: Catalog, revision: str) -> None:
        self.catalog, self.revision = catalog, revision
        # Its ids stay clear of those in cases.
        self.writer = Writer(revision, first_id=1_000_000_000)
        self.violations: list[Violation] = []
        self.outbox: list[Sent] = []
        self.owed: dict[Any, Sent] = {}
        self.current: list[Sent] = []
        self.case: Case | None = None
        self.manner = "accept"
        self.declared: Mapping[str, Any] = self.writer.capabilities
        # When a request last moved on.
        self.moved = 0.0
        self.session_ended = False
        # The request that the latest response belongs to.
        self.answered: Sent | None = None
        # Set when this connection can no longer be judged fairly.
        self.spent = False
        self._requests: dict[Any, Sent] = {}
        self._tokens: dict[Any, Sent] = {}
        self._aliases: set[Any] = set()
        # Cancelled requests, until a ping is sent whose answer will show that this was read.
        self._just_cancelled: list[Sent] = []
        self._batched = False

    def adopt(self, revision: Any) -> None:
        """Judge by the revision that the server chose in the handshake."""
        if revision in LEGACY:
            self.revision = self.writer.revision = revision

    def begin(self, case: Case) -> None:
        self.case, self.current = case, []
        self.owed.clear()
        for table in (self._requests, self._tokens):
            if len(table) > 2 * _REMEMBERED:
                for key in list(table)[:_REMEMBERED]:
                    self._aliases.add(key)
                    del table[key]

    def read(self, message: Message) -> Sent:
        return read(message, self.revision, self.catalog)

    def ping(self) -> Sent:
        body = self.writer.ping()
        sent = Sent(Message(encode(body)), body["id"], body["method"], body["params"])
        sent.barrier, sent.owed = True, "no-response"
        return sent

    def enter(self, sent: Sent) -> None:
        """Record a message as it is sent."""
        sent.case = self.case
        self.current.append(sent)
        if sent.flaw:
            self._aliases.update(alias for alias in sent.aliases if is_id(alias))
            self._batched |= sent.message.data.lstrip().startswith(b"[")
        # What a second handshake does to a session is not specified.
        self.spent |= sent.method == "initialize" and not (self.case and self.case.bare)
        if sent.barrier and self._just_cancelled:
            sent.after, self._just_cancelled = self._just_cancelled, []
        for member in sent.members:
            self.enter(member)
        if sent.id is not ABSENT:
            self._requests[sent.id] = sent
            if sent.owed and not sent.message.headers:
                self.owed[sent.id] = sent
            if is_id(token := dig(sent.params, "_meta", "progressToken")):
                earlier = self._tokens.pop(token, None)
                # A token that two running requests share says nothing about either.
                if token in self._aliases or (earlier and earlier.response is None):
                    self._aliases.add(token)
                else:
                    self._tokens[token] = sent
        elif sent.method == CANCELLED:
            self._cancel(sent)

    def _cancel(self, notice: Sent) -> None:
        id = notice.params.get("requestId")
        if notice.flaw:
            # A tolerant server may make anything of it, so nothing that is running is owed.
            self.owed = {key: sent for key, sent in self.owed.items() if sent.barrier}
        elif (target := self._requests.get(id)) and not target.response:
            target.cancelled = True
            self.owed.pop(id, None)
            self._just_cancelled.append(target)

    def report(self, violations: Iterable[Violation], sent: Sent | None) -> None:
        for violation in violations:
            violation.sent = sent
            self.violations.append(violation)

    def _flag(self, check: str, cause: str, detail: str, sent: Sent | None, **how: Any) -> None:
        if len(self.violations) < _MAX_VIOLATIONS:
            self.violations.append(Violation(check, cause, detail, sent, **how))

    def _any(self, test: Callable[[Sent], object]) -> bool:
        return any(map(test, self.current))

    def received(self, data: bytes, origin: Sent | None = None) -> None:
        """Judge one line or event. On HTTP, `origin` is the request whose response carried it."""
        try:
            if isinstance(data, Oversized):
                raise RecursionError
            value = _decode(data)
        except RecursionError:  # Too large or too deep for us, which is no fault of the server's.
            self.owed.clear()
            self.spent = True
            return
        except ValueError as error:
            value = loose(data)
            # Bad bytes of ours may come back in an echo.
            if value is ABSENT or not (self._any(lambda sent: sent.murky) or self._echoes(value)):
                cause = "text" if value is ABSENT else "invalid JSON or UTF-8"
                detail = f"The server wrote {data[:200]!r} ({error})."
                self._flag("not-protocol", cause, detail, origin)
            if value is ABSENT:
                return
        for message in value if isinstance(value, list) and value and self._batched else (value,):
            if not isinstance(message, dict) or not message.keys() & {"jsonrpc", "id", "method"}:
                self._flag(
                    "not-protocol", "other JSON", f"The server wrote {data[:200]!r}.", origin
                )
                continue
            if message.get("jsonrpc") != "2.0":
                self._flag("message-shape", "jsonrpc member", 'It lacks "jsonrpc": "2.0".', origin)
            if "method" in message:
                self._spoken(message, origin)
            else:
                self._response(message, origin, len(data))

    def _echoes(self, value: Any) -> bool:
        id = dig(value, "id")
        return not is_id(id) or id in self._aliases

    def _response(self, message: dict[str, Any], origin: Sent | None, size: int) -> None:
        id = message.get("id")
        sent = self._requests.get(id) if is_id(id) else None
        refused = origin and (origin.murky or origin.status >= 400) and not origin.members
        sent = sent or (origin if refused else None)
        sent = sent or self._stray(message, origin)
        if ("result" in message) == ("error" in message):
            detail = "A response needs exactly one of result and error."
            self._flag("message-shape", "result or error", detail, sent)
        if sent is None:
            return
        if origin and origin.id is not ABSENT and origin is not sent and not origin.flaw:
            detail = f"The response for id {id!r} came on the stream of request {origin.id!r}."
            self._flag("wrong-answer", "stream", detail, sent)
        if sent.response is not None:
            if not sent.murky:
                cause = "after a cancellation" if sent.cancelled else sent.subject
                self._flag("duplicate-response", cause, f"Id {id!r} was answered twice.", sent)
            return
        sent.response, sent.size, self.answered = message, size, sent
        self.owed.pop(sent.id, None)
        now = trio.current_time()
        if not sent.barrier:
            self.moved = now
        for target in sent.after:
            target.cancel_seen = target.cancel_seen or now
        if sent.cancelled and sent.method != LISTEN and "result" in message:
            self._after_cancel(sent, "a response")
        if "error" in message:
            self._error(sent, message["error"])
        elif "result" in message:
            result = message["result"]
            self.report(replies.judge_result(sent, result, self.revision, self.catalog), sent)
            if isinstance(result, dict) and not (sent.flaw or sent.cancelled or sent.barrier):
                self._follow(sent, result)

    def _error(self, sent: Sent, error: Any) -> None:
        if fault := shapes.fault(self.revision, "error", str(dig(error, "code")), error):
            self._flag("message-shape", f"error, {fault[0]}", f"{fault[1]}.", sent)
        elif self.case and not self.case.bare and not self.session_ended and not self.spent:
            self.report(replies.judge_error(sent, error, self.revision, self.catalog), sent)
            if self.revision == MODERN:
                self.report(replies.judge_header_error(sent, error["code"], self.catalog), sent)

    def _stray(self, message: dict[str, Any], origin: Sent | None) -> Sent | None:
        """Find the request behind a response with an id that we never sent, if there is one."""
        id = message.get("id")
        if is_id(id) and id in self._aliases:
            return None
        waiting = [s for s in self.current if s.id is not ABSENT and s.response is None]
        for sent in [origin] if origin in waiting else waiting:
            if sent and not sent.murky and id is not None and _resembles(id, sent.id):
                if sent.flaw == LARGE_ID and "error" in message:
                    return sent
                cause = f"{_kind(sent.id)} came back as {_kind(id)}"
                self._flag(
                    "id-changed", cause, f"Id {sent.id!r:.80} came back as {id!r:.80}.", sent
                )
                return sent
        if flawed := [sent for sent in self.current if sent.flaw or sent.murky]:
            # An error without an id is an answer to whatever could not be read.
            for sent in flawed if not is_id(id) else ():
                if self.owed.pop(sent.id, None):
                    break
            return None
        notified = self._any(lambda sent: sent.id is ABSENT)
        if id is None and "error" in message and not notified:
            return None
        cause = "to a notification" if notified and id is None else "with an unknown id"
        detail = f"The server sent a response with id {id!r:.80}, which no request had."
        self._flag("unexpected-response", cause, detail, origin, doubtful=True)
        return None

    def _after_cancel(self, sent: Sent, what: str) -> None:
        seen = None if sent.overtaken else sent.cancel_seen
        if seen and (late := trio.current_time() - seen) > _CANCEL_GRACE:
            detail = f"Request {sent.id!r} got {what} {late:.2f} s after its cancellation was read."
            cause = what + (" for a falsy id" if not sent.id and what == "a response" else "")
            advisory = self.revision != MODERN
            self._flag("after-cancel", cause, detail, sent, advisory=advisory, doubtful=True)

    def _follow(self, sent: Sent, result: dict[str, Any]) -> None:
        if sent.method in LISTS:
            if sent.manner != "abandon":
                self._turn_page(sent, result)
        elif result.get("resultType") == "input_required" and self.revision == MODERN:
            if sent.manner == "abandon" or sent.rounds >= _MAX_ROUNDS or sent.method not in CALLS:
                return
            for _ in range(2 if sent.manner == "twice" else 1):
                salt = len(sent.message.data) + (sent.id if type(sent.id) is int else 0)
                params = answers.retry(sent.params, result, sent.manner, salt)
                follower = self._continue(sent, params)
                follower.tampered = params.get("requestState") != result.get("requestState")
                follower.manner = "accept" if sent.manner in ("twice", "omit") else sent.manner

    def _continue(self, sent: Sent, params: dict[str, Any]) -> Sent:
        meta = {key: v for key, v in params.get("_meta", {}).items() if key != "progressToken"}
        progress = "progressToken" in params.get("_meta", {})
        body = self.writer.request(sent.method, params | {"_meta": meta}, progress=progress)
        follower = self.read(Message(encode(body)))
        follower.rounds, follower.seen, follower.scope = sent.rounds + 1, sent.seen, sent.scope
        self.outbox.append(follower)
        return follower

    def _turn_page(self, sent: Sent, result: dict[str, Any]) -> None:
        member, key = LISTS[sent.method]
        items = result.get(member)
        found = [str(dig(item, key)) for item in items] if isinstance(items, list) else []
        fresh = set(found) - sent.seen
        sent.seen.update(fresh)
        if self.revision == MODERN and isinstance(scope := result.get("cacheScope"), str):
            if sent.scope and scope != sent.scope:
                detail = f"A {sent.scope!r:.20} page was followed by a {scope!r:.20} one."
                self._flag("cache-scope", sent.method, detail, sent)
            sent.scope = scope
        cursor, asked = result.get("nextCursor"), sent.params.get("cursor")
        # Before 2026-07-28 some servers write an empty cursor to say that the list has ended.
        if asked == "" and self.revision != MODERN and not (fresh and sent.rounds):
            return
        stale = 0 if fresh else sent.stale_pages + 1
        problem = None
        if not isinstance(cursor, str):
            pass
        elif (cursor,) in sent.seen and not fresh:
            problem = f"The cursor {cursor!r:.80} came round again."
        elif stale > _MAX_STALE_PAGES or sent.rounds >= MAX_PAGES:
            problem = f"There was still a next page after {sent.rounds + 1} pages."
        else:
            sent.seen.add((cursor,))
            self._continue(sent, sent.params | {"cursor": cursor}).stale_pages = stale
        if problem:
            self._flag("pagination", sent.method, problem, sent)
        elif len(fresh) < len(found):
            self._flag("names", sent.method, "The list has the same item more than once.", sent)

    def _spoken(self, message: dict[str, Any], origin: Sent | None) -> None:
        """Judge a request or a notification of the server's."""
        method, params = str(message["method"]), message.get("params", {})
        modern = self.revision == MODERN
        if fault := shapes.fault(self.revision, "params", method, params):
            if not (method == "notifications/progress" and self._any(lambda sent: sent.flaw)):
                self._flag("message-shape", f"{method}, {fault[0]}", f"{fault[1]}.", origin)
        elif "id" in message and (method.startswith("notifications/") or not is_id(message["id"])):
            self._flag("message-shape", f"{method} id", f"It has the id {message['id']!r}.", origin)
        elif method == "notifications/progress":
            self._progress(params, origin)
        elif modern and (method in _SUBSCRIBED or method == _ACKNOWLEDGED):
            self._subscribed(method, params)
        elif modern and method == "notifications/message" and not self._may_log():
            detail = "A log message came, though no request had set a logLevel."
            self._flag("logging", "not asked for", detail, origin, doubtful=True)
        if is_id(message.get("id")):
            self._asked(message, method, origin)

    def _may_log(self) -> bool:
        return self._any(lambda sent: sent.flaw or dig(sent.params, "_meta", META + "logLevel"))

    def _asked(self, message: dict[str, Any], method: str, origin: Sent | None) -> None:
        self.moved = trio.current_time()
        need = answers.NEEDS.get(method)
        if self.revision == MODERN and not self._any(lambda sent: sent.flaw):
            detail = f"The server sent the request {method}; this revision has input_required."
            self._flag("client-capability", "a request", detail, origin, doubtful=True)
        elif need and need not in self.declared:
            detail = f"The server asked for {need}, which the client did not declare."
            self._flag("client-capability", need, detail, origin, advisory=True)
        reply: dict[str, Any] = {"jsonrpc": "2.0", "id": message["id"]}
        patient = sum(sent.flaw == "a response" for sent in self.current) < 4 * _MAX_ROUNDS
        if self.manner == "junk":
            # A server may ignore a malformed answer, and go on waiting for a proper one.
            self.owed = {key: sent for key, sent in self.owed.items() if sent.barrier}
        if method == "ping" or (need and patient and self.manner not in ("omit", "abandon")):
            reply["result"] = answers.answer(message, self.manner)
        else:
            reply["error"] = {"code": errors.METHOD_NOT_FOUND, "message": "Not supported"}
        copies = 2 if self.manner == "twice" else 1
        self.outbox += [Sent(Message(encode(reply)), flaw="a response") for _ in range(copies)]

    def _progress(self, params: dict[str, Any], origin: Sent | None) -> None:
        token, value = params["progressToken"], params["progress"]
        if (sent := self._tokens.get(token)) is None:
            if token not in self._aliases and not self._any(lambda sent: sent.flaw):
                detail = f"Progress named the token {token!r:.80}, which no request had."
                self._flag("progress", "unknown token", detail, origin, doubtful=True)
            return
        # Two HTTP streams have no order between them.
        if origin in (None, sent) and not sent.flaw:
            if sent.cancelled:
                self._after_cancel(sent, "progress")
            elif sent.response is not None:
                detail = "Progress came after the response."
                self._flag("progress", f"{sent.subject}, after the response", detail, sent)
            if sent.progress and value <= sent.progress[-1]:
                detail = f"Progress went from {sent.progress[-1]} to {value}."
                self._flag("progress", f"{sent.subject}, not rising", detail, sent)
        sent.progress.append(value)
        if sent.id in self.owed:
            self.moved = trio.current_time()

    def _subscribed(self, method: str, params: dict[str, Any]) -> None:
        id = dig(params, "_meta", _SUBSCRIPTION)
        sent = self._requests.get(id) if is_id(id) else None
        problem = None
        if sent is None or sent.method != LISTEN:
            if not self._any(lambda sent: sent.flaw) and not (is_id(id) and id in self._aliases):
                detail = f"{method} came with the subscription id {id!r:.80}, which names none."
                self._flag("subscription", "no such subscription", detail, None, doubtful=True)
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
            self._after_cancel(sent, "a notification")
        if problem:
            self._flag("subscription", problem, f"{method} came {problem}.", sent)
        sent.acknowledged |= method == _ACKNOWLEDGED
        self.owed.pop(sent.id, None)
        self.moved = trio.current_time()

    def head(self, sent: Sent, status: int, headers: Mapping[str, str]) -> None:
        """Judge the start of an HTTP response."""
        sent.status = status
        if not sent.barrier:
            self.moved = trio.current_time()
        if self.case and not self.case.bare:
            found = replies.judge_head(
                sent, headers, self.revision, self.catalog, self.session_ended
            )
            self.report(found, sent)

    def closed(self, sent: Sent, resumable: bool) -> None:
        """An HTTP exchange is over, so whatever it was to carry has come or never will."""
        for request in sent.members or [sent]:
            if self.owed.pop(request.id, None) is None or resumable or self.session_ended:
                continue
            status = sent.status
            if status in replies.UNJUDGED or (400 <= status < 500 and not sent.members):
                continue
            how = f"ended with status {status}" if status else "was cut"
            detail = f"The HTTP exchange {how}, without a response to {request.subject}."
            check = request.owed or "no-response"
            self._flag(check, request.subject, detail, request, advisory=bool(request.flaw))


def _kind(id: Any) -> str:
    return "a string" if isinstance(id, str) else "a number"


def _resembles(got: Any, sent: int | str) -> bool:
    """Whether `got` is what `sent` becomes when a server converts, trims or rounds it."""
    if isinstance(got, str) and isinstance(sent, str):
        plain = [re.sub(r"[^a-z0-9]", "", text.lower()) for text in (got, sent)]
        return plain[0] == plain[1] or (len(got) > 8 and sent.startswith(got))
    try:
        return float(got) == float(sent) or (int(got) - int(sent)) % 2**32 == 0
    except (TypeError, ValueError, OverflowError):
        return False
