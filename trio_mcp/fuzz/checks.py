"""The named checks, each with the rule that it holds a server to."""

from dataclasses import dataclass
from typing import NamedTuple

lazy from .expect import Sent


class Check(NamedTuple):
    """`source` is the part of the specification that states `rule`."""

    fails: bool
    source: str
    rule: str


_RPC = "JSON-RPC 2.0"
_HTTP = "basic/transports, Streamable HTTP"
_MRTR = "basic/patterns/mrtr"

CHECKS = {
    "crash": Check(True, f"{_RPC}, section 5", "Bad input gets an error; the server lives on."),
    "hang": Check(True, f"{_RPC}, section 5", "The server goes on answering after any input."),
    "no-response": Check(True, f"{_RPC}, section 5", "Every request MUST get a response."),
    "duplicate-response": Check(True, f"{_RPC}, section 5", "A request gets one response only."),
    "unexpected-response": Check(
        True, "basic, Notifications", "Only requests are answered; notifications MUST NOT be."
    ),
    "id-changed": Check(True, "basic, Responses", "A response MUST carry its request's id."),
    "wrong-answer": Check(True, "basic, Responses", "A response MUST be that of its own request."),
    "not-protocol": Check(
        True, "basic/transports", "The server MUST write only MCP messages, as UTF-8 JSON."
    ),
    "message-shape": Check(True, "schema", "Messages MUST be valid for the negotiated revision."),
    "output-schema": Check(
        True, "server/tools, Output Schema", "Structured results MUST match the outputSchema."
    ),
    "tool-definition": Check(
        True, "server/tools, Tool", "A tool's schemas and header annotations MUST be valid."
    ),
    "progress": Check(
        True, "basic, Progress", "Progress MUST rise, name an active token and stop at the end."
    ),
    "after-cancel": Check(
        True,
        "basic/transports/stdio, Cancellation",
        "Nothing follows a cancelled request: MUST on stdio from 2026-07-28, else SHOULD.",
    ),
    "pagination": Check(True, "server/utilities/pagination", "Following nextCursor ends."),
    "cache-scope": Check(
        True, "server/utilities/caching", "All pages of a list MUST have the same cacheScope."
    ),
    "error-code": Check(
        True, "basic, Error Codes", "A refusal MUST use the code that is defined for its cause."
    ),
    "not-refused": Check(
        True, "basic, Error Codes", "An unknown method, name or version MUST get an error."
    ),
    "wrongly-refused": Check(
        True, "server, Capabilities", "Required methods and declared lists MUST be served."
    ),
    "version": Check(True, "basic, Versioning", "A server MUST name only versions it supports."),
    "batch": Check(True, "2025-03-26 basic, Batching", "That revision MUST accept batches."),
    "subscription": Check(
        True,
        "basic/patterns/subscriptions",
        "A subscription MUST be acknowledged first, and carry only what was asked for.",
    ),
    "client-capability": Check(
        True, _MRTR, "A server MUST ask only for declared capabilities, in its revision's way."
    ),
    "logging": Check(
        True, "server/utilities/logging", "Log messages MUST NOT be sent unless asked for."
    ),
    "http-status": Check(True, _HTTP, "Statuses and content types MUST be the defined ones."),
    "http-headers": Check(True, _HTTP, "Missing or contradictory MCP headers MUST get 400."),
    "http-origin": Check(True, _HTTP, "A foreign Origin MUST be refused, with 403."),
    "http-session": Check(True, _HTTP, "Session ids MUST be visible ASCII; ended ones get 404."),
    "invariant": Check(True, "the caller", "The invariants that were passed to fuzz() hold."),
    "slow": Check(False, "basic, Timeouts", "Clients give up on calls that run without bound."),
    "malformed-request": Check(
        False, f"{_RPC}, section 5.1", "An invalid request SHOULD get an error that says so."
    ),
    "advised-code": Check(
        False, "server, Error Handling", "Unknown names and bad cursors SHOULD get these codes."
    ),
    "internal-error": Check(
        False, "server, Error Handling", "Input SHOULD be refused, not end in an internal error."
    ),
    "input-validation": Check(
        False, "server/tools, Security", "Arguments outside the inputSchema are to be refused."
    ),
    "request-state": Check(
        False, _MRTR, "An altered requestState MUST be refused, unless altering it is harmless."
    ),
    "names": Check(False, "server/tools, Tool Names", "Names SHOULD be unique and plain."),
}


@dataclass(slots=True)
class Violation:
    """One sighting of a broken rule. `cause` is stable across runs, and groups sightings."""

    check: str
    cause: str
    detail: str
    sent: Sent | None = None
    # Set where this revision, or this instance of the rule, is only a SHOULD.
    advisory: bool = False
    # Set where timing or an earlier case could explain it: it counts only once reproduced.
    doubtful: bool = False
    # For a crash: the error that the server printed last.
    last_error: str = ""

    @property
    def fails(self) -> bool:
        return CHECKS[self.check].fails and not self.advisory

    @property
    def signature(self) -> str:
        return f"{self.check}: {self.cause}"

    @property
    def needs_rerun(self) -> bool:
        """Whether a warning is run again: to be sure of it, or to get its own stderr."""
        return self.doubtful or self.check == "internal-error"

    @property
    def is_silence(self) -> bool:
        """Whether it rests on a timeout, so that each reproduction has to wait."""
        return self.doubtful and self.check in ("hang", "no-response", "batch", "malformed-request")
