"""The record of one connection: what was sent, what is still owed, and which rules were broken.

A session enters each message as it goes out. The modules that judge what comes back look requests
up here, strike off those that are answered, and flag violations. No I/O.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import trio

from .case import ABSENT, CANCELLED, LEGACY, MODERN, Case, Message, Writer, dig, encode, is_id
from .catalog import Catalog
from .checks import Violation
from .expect import Sent, read

_MAX_VIOLATIONS = 200
_REMEMBERED = 4000
# Messages that were already on their way when the server read a cancellation.
_CANCEL_GRACE = 0.12


class Ledger:
    def __init__(self, catalog: Catalog, revision: str) -> None:
        self.catalog, self.revision = catalog, revision
        # Its ids stay clear of those in cases.
        self.writer = Writer(revision, first_id=1_000_000_000)
        self.violations: list[Violation] = []
        # Our next turns, for the session to send.
        self.outbox: list[Sent] = []
        # By id, the requests that the server may not meet with silence.
        self.owed: dict[Any, Sent] = {}
        # All that was sent in this case.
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
        # By id and by progress token. They outlast the case, since a message may come late.
        self.requests: dict[Any, Sent] = {}
        self.tokens: dict[Any, Sent] = {}
        # Ids and tokens that may come back, but say nothing about any one request.
        self.aliases: set[Any] = set()
        self.batched = False
        # Cancelled requests, until a ping is sent whose answer will show that this was read.
        self._just_cancelled: list[Sent] = []

    @property
    def has_flaw(self) -> bool:
        """Whether this case sent something that a server may have taken for anything."""
        return any(sent.flaw for sent in self.current)

    def adopt(self, revision: Any) -> None:
        """Judge by the revision that the server chose in the handshake."""
        if revision in LEGACY:
            self.revision = self.writer.revision = revision

    def begin(self, case: Case) -> None:
        self.case, self.current = case, []
        self.owed.clear()
        for table in (self.requests, self.tokens):
            if len(table) > 2 * _REMEMBERED:
                for key in list(table)[:_REMEMBERED]:
                    self.aliases.add(key)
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
            self.aliases.update(alias for alias in sent.aliases if is_id(alias))
            self.batched |= sent.message.data.lstrip().startswith(b"[")
        # What a second handshake does to a session is not specified.
        self.spent |= sent.method == "initialize" and not (self.case and self.case.bare)
        if sent.barrier and self._just_cancelled:
            sent.after, self._just_cancelled = self._just_cancelled, []
        for member in sent.members:
            self.enter(member)
        if sent.id is not ABSENT:
            self.requests[sent.id] = sent
            if sent.owed and not sent.message.headers:
                self.owed[sent.id] = sent
            if is_id(token := dig(sent.params, "_meta", "progressToken")):
                earlier = self.tokens.pop(token, None)
                # A token that two running requests share says nothing about either.
                if token in self.aliases or (earlier and earlier.response is None):
                    self.aliases.add(token)
                else:
                    self.tokens[token] = sent
        elif sent.method == CANCELLED:
            self._cancel(sent)

    def _cancel(self, notice: Sent) -> None:
        id = notice.params.get("requestId")
        if notice.flaw:
            # A tolerant server may make anything of it, so nothing that is running is owed.
            self.release()
        elif (target := self.requests.get(id)) and not target.response:
            target.cancelled = True
            self.owed.pop(id, None)
            self._just_cancelled.append(target)

    def release(self) -> None:
        """Stop waiting for everything but pings."""
        self.owed = {key: sent for key, sent in self.owed.items() if sent.barrier}

    def report(self, violations: Iterable[Violation], sent: Sent | None) -> None:
        for violation in violations:
            violation.sent = sent
            self.violations.append(violation)

    def flag(self, check: str, cause: str, detail: str, sent: Sent | None, **how: Any) -> None:
        if len(self.violations) < _MAX_VIOLATIONS:
            self.violations.append(Violation(check, cause, detail, sent, **how))

    def after_cancel(self, sent: Sent, what: str) -> None:
        """Note that `what` came for a cancelled request, and flag it if it came late."""
        seen = None if sent.overtaken else sent.cancel_seen
        if seen and (late := trio.current_time() - seen) > _CANCEL_GRACE:
            detail = f"Request {sent.id!r} got {what} {late:.2f} s after its cancellation was read."
            cause = what + (" for a falsy id" if not sent.id and what == "a response" else "")
            advisory = self.revision != MODERN
            self.flag("after-cancel", cause, detail, sent, advisory=advisory, doubtful=True)
