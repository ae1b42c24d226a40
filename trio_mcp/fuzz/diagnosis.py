"""Naming what went wrong when a case ends in silence, an exit or a traceback.

No message shows these faults, so the blame is worked out from what the case sent. A server that is
still at work is slow, one that ignores pings hangs, and one that answers them has lost a request.
"""

import re

from .case import ABSENT, CALLS, CANCELLED
from .checks import Violation
from .expect import HUGE, RESPONSE, Sent
from .ledger import Ledger

# As Python; Node, Java and .NET; Go; and Rust print them.
_TRACEBACK = re.compile(
    r"Traceback \(most recent call last\)|^[ \t]+at \S.*:(line )?\d|^goroutine \d+ \[|panicked at",
    re.MULTILINE,
)
_COMPLAINT = re.compile(
    r"^\W*([\w.]*(?:Error|Exception|Exit)\b.*|(?:panic|fatal).*)$", re.MULTILINE
)


def stalled(ledger: Ledger, waiting: list[Sent], reads: bool, working: bool) -> bool:
    """Give up on `waiting`. Returns whether the connection can still be used."""
    ledger.owed.clear()
    culprit, cause = _culprit(ledger)
    if working:
        detail = "The server was still at work on it when we stopped waiting."
        ledger.violations.append(Violation("slow", waiting[0].subject, detail, waiting[0]))
        return False
    if not reads:
        detail = f"The server stopped answering after {cause}."
        ledger.violations.append(Violation("hang", cause, detail, culprit, doubtful=True))
        return False
    # A server that throws away a huge message may take the next line with it.
    huge = any(len(sent.message.data) > HUGE for sent in ledger.current)
    waiting = [sent for sent in waiting if not (sent.barrier and huge)]
    for sent in waiting:
        # On HTTP a notification, too, is owed a status.
        notified = sent.method and not (sent.flaw or sent.message.headers)
        if check := sent.owed or (notified and "no-response"):
            _lost(ledger, sent, check, cause)
    return are_minor(ledger, waiting)


def _lost(ledger: Ledger, sent: Sent, check: str, cause: str) -> None:
    if _mistaken(ledger, sent):
        what = "a call that was cancelled in place of another"
        ledger.violations = [v for v in ledger.violations if v.check != "after-cancel"]
    elif sent.barrier:
        what = f"the request after {cause}"
    elif sent.alone or sent.flaw:
        what = sent.subject
    else:
        cancels = any(other.method == CANCELLED for other in ledger.current)
        what = "a request beside " + ("a cancellation" if cancels else "other requests")
    detail = f"The server answers pings, but gave no response to {what}"
    detail += "." if sent.id is ABSENT else f" (id {sent.id!r:.60})."
    ledger.violations.append(Violation(check, what, detail, sent, doubtful=True))


def are_minor(ledger: Ledger, waiting: list[Sent]) -> bool:
    """Whether no work stands between the server and any answer that it is going to give."""
    return all(_needs_no_work(sent) or _mistaken(ledger, sent) for sent in waiting)


def _needs_no_work(sent: Sent) -> bool:
    odd = sent.flaw or sent.refusal or sent.owed == "batch" or sent.message.verb == "GET"
    return bool(odd) and len(sent.message.data) < HUGE


def _mistaken(ledger: Ledger, sent: Sent) -> bool:
    """Whether a call with a like id has finished, though it was that one which we cancelled."""
    return not sent.alone and any(
        other.cancelled and other.response and str(other.id) == str(sent.id)
        for other in ledger.current
    )


def _own(ledger: Ledger) -> list[Sent]:
    """What the case itself sent, without our pings and answers."""
    return [sent for sent in ledger.current if not sent.barrier and sent.flaw != RESPONSE]


def _culprit(ledger: Ledger) -> tuple[Sent | None, str]:
    ours = _own(ledger) or [s for s in ledger.current if not s.barrier]
    odd = [sent for sent in ours if sent.flaw or sent.refusal]
    if not odd and any(sent.method == CANCELLED for sent in ours):
        return None, "a cancellation"
    unanswered = [sent for sent in ours if sent.owed and not sent.response]
    for sent in odd or unanswered or ours[-1:]:
        return sent, sent.subject
    return None, "the handshake"


def complained(ledger: Ledger, stderr: str) -> None:
    """Warn of a traceback, if the case leaves no doubt about what was called."""
    ours = _own(ledger)
    if (
        len({sent.subject for sent in ours}) == 1
        and all(sent.method in CALLS and not (sent.flaw or sent.refusal) for sent in ours)
        and not any(violation.check == "internal-error" for violation in ledger.violations)
        and _TRACEBACK.search(stderr)
    ):
        # It may be a late word on an earlier case, so it has to be seen again.
        detail = "The call made the server print a traceback."
        found = Violation("internal-error", ours[0].subject, detail, ours[0], doubtful=True)
        ledger.violations.append(found)


def crashed(ledger: Ledger, how: str, stderr: str) -> None:
    """`how` the server went away, and what it printed during this case."""
    culprit, cause = _culprit(ledger)
    detail = f"The server {how} after {cause}."
    if complaints := _COMPLAINT.findall(stderr):
        # The kind of error tells two crashes apart; its text would vary with the input.
        cause += ", " + re.split(r"[:(]", complaints[-1])[0][:60].strip()
        detail += f" Its last error was {complaints[-1][:200]!r}."
    # Whatever else went unanswered has the same cause.
    ledger.violations = [v for v in ledger.violations if v.check != "no-response"]
    error = re.sub(r"\d+", "", complaints[-1]) if complaints else ""
    ledger.violations.append(Violation("crash", cause, detail, culprit, last_error=error))
