"""Judging one response, or one HTTP head, against the request that it answers."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from .. import errors
from .._protocol import headers as names
from . import shapes
from .answers import NEEDS
from .case import ABSENT, CALLS, CAPABILITIES, LEGACY, LISTS, MODERN, dig
from .catalog import Catalog
from .checks import Violation
from .expect import EXTREME_NUMBER, INVALID_ENVELOPE, Sent, right_headers

_BUSY = re.compile(r"rate.?limit|busy|too many|overload|capacity|try again", re.IGNORECASE)
_MASKED = re.compile(r"failed with an internal error")
_DEFINED = (errors.HEADER_MISMATCH, errors.MISSING_CAPABILITY, errors.UNSUPPORTED_VERSION)
_RETIRED = (errors.RESOURCE_NOT_FOUND, errors.URL_ELICITATION_REQUIRED)
_REQUIRED = ("ping", "server/discover", "tools/list", "prompts/list", "resources/list")
# Statuses that refuse a request for its size, timing or credentials, whatever it says.
UNJUDGED = (401, 408, 413, 414, 429, 431, 503)


def judge_error(sent: Sent, error: Any, revision: str, catalog: Catalog) -> Iterator[Violation]:
    code, text = error["code"], error["message"]
    said = f"{code} {text[:200]!r}"
    if _BUSY.search(text) or sent.status in UNJUDGED or sent.message.headers or sent.cancelled:
        return
    if (
        revision == MODERN
        and (code in _RETIRED or -32099 <= code <= -32020)
        and code not in _DEFINED
    ):
        yield Violation("error-code", f"code {code}", f"This revision forbids the code in {said}.")
    elif refusal := sent.refusal:
        if code != refusal.code:
            detail = f"The answer to {refusal.reason} was {said}, not {refusal.code}."
            yield Violation(refusal.miscoded, refusal.reason, detail)
        elif sent.status and refusal.status and sent.status != refusal.status:
            detail = f"The status for {refusal.reason} was {sent.status}, not {refusal.status}."
            yield Violation("http-status", refusal.reason, detail)
    elif sent.flaw:
        return
    elif sent.method in _REQUIRED and sent.params.keys() <= {"_meta"}:
        basic = "server/discover" if revision == MODERN else "ping"
        if sent.method == basic or (sent.method in LISTS and catalog.declares(sent.method)):
            detail = f"A valid {sent.method} got the error {said}."
            # A list may fail for reasons of its own, such as a database that is down.
            outside = sent.method != basic and code not in (-32700, -32600, -32601, -32602)
            yield Violation("wrongly-refused", sent.method, detail, advisory=outside)
    elif sent.method in CALLS and code == errors.PARSE_ERROR:
        yield Violation("error-code", "valid JSON", f"Valid JSON got the parse error {said}.")
    elif sent.method in CALLS and code == errors.INTERNAL_ERROR:
        yield Violation("internal-error", sent.subject, f"The answer was {said}.")


def judge_result(sent: Sent, result: Any, revision: str, catalog: Catalog) -> Iterator[Violation]:
    method, kind = sent.method, dig(result, "resultType")
    if sent.flaw and not (revision == MODERN and kind) and not sent.refusal:
        # A flawed request may have been taken for another method, or for the other era.
        revision, method = (
            (LEGACY[-1], "") if revision == MODERN or sent.murky else (revision, method)
        )
    if method == "initialize" and (stated := dig(result, "protocolVersion")) is not None:
        if stated in LEGACY:
            revision = stated
        elif stated == sent.params.get("protocolVersion"):
            detail = f"The server agreed to {stated!r}, which is no revision with a handshake."
            yield Violation("version", "initialize", detail)
    asking = revision == MODERN and kind == "input_required"
    if fault := shapes.fault(revision, "result", "input_required" if asking else method, result):
        yield Violation("message-shape", f"{method} result, {fault[0]}", f"{fault[1]}.")
        return
    if revision == MODERN and kind != "complete" and not (asking and method in CALLS):
        yield Violation("message-shape", f"{method} resultType", f"The resultType is {kind!r}.")
    elif refusal := sent.refusal:
        empty = revision == MODERN and result.get("contents") == []
        check = "advised-code" if result.get("isError") else "not-refused" if empty else None
        if check := check or refusal.served:
            detail = f"The answer to {refusal.reason} was a result, not the error {refusal.code}."
            yield Violation(check, refusal.reason, detail)
    elif sent.flaw:
        # Members that JSON-RPC does not know are harmless. A wrong or missing version is not.
        if sent.flaw == INVALID_ENVELOPE and b'"jsonrpc":"2.0"' not in sent.message.data:
            yield Violation("malformed-request", "served", "A wrong jsonrpc member got a result.")
        elif sent.flaw == EXTREME_NUMBER:  # The server could read it, so the tool had to cope.
            yield from _judge_failure(sent, result)
    elif asking:
        declared = sent.params["_meta"][CAPABILITIES]
        for question in result.get("inputRequests", {}).values():
            if (need := NEEDS[question["method"]]) not in declared:
                detail = f"The server asked for {need}, which the request did not declare."
                yield Violation("client-capability", need, detail)
    elif result.get("isError"):
        yield from _judge_failure(sent, result)
    else:
        if sent.tampered:
            yield Violation("request-state", sent.subject, "An altered requestState was accepted.")
        if method == "tools/call" and revision >= "2025-06-18" and sent.name in catalog.outputs:
            yield from _judge_output(sent, result, catalog)
        if method == "server/discover" and revision not in result["supportedVersions"]:
            detail = f"The server serves {revision} but leaves it out of supportedVersions."
            yield Violation("version", method, detail)


def _judge_failure(sent: Sent, result: Any) -> Iterator[Violation]:
    blocks = (
        dig(result, "content") if sent.method == "tools/call" and dig(result, "isError") else []
    )
    for block in blocks if isinstance(blocks, list) else ():
        if _MASKED.search(text := str(dig(block, "text"))):
            yield Violation("internal-error", sent.call, f"The answer was {text[:200]!r}.")


def _judge_output(sent: Sent, result: dict[str, Any], catalog: Catalog) -> Iterator[Violation]:
    if "structuredContent" not in result:
        detail = "The tool has an outputSchema, but its result has no structuredContent."
        yield Violation("output-schema", f"{sent.name}, missing", detail)
    elif fault := shapes.first_error(catalog.outputs[sent.name], result["structuredContent"]):
        # Member names may come from our input, and would split one cause into many.
        yield Violation("output-schema", sent.name, f"At {fault[0]}: {fault[1]}.")


def judge_head(
    sent: Sent, headers: Mapping[str, str], revision: str, catalog: Catalog, ended: bool
) -> Iterator[Violation]:
    """Judge an HTTP status and headers. `ended` says that we deleted the session beforehand."""
    status, verb, changed = sent.status, sent.message.verb, sent.message.headers
    kind = headers.get("content-type", "").partition(";")[0].strip().lower()
    accepted = 200 <= status < 300
    if not re.fullmatch(r"[\x21-\x7e]+", headers.get(names.SESSION, "-")):
        yield Violation("http-session", "characters", "The session id is not visible ASCII.")
    if status in UNJUDGED:
        return
    if sent.flaw or sent.murky:
        if status >= 500:
            yield Violation("internal-error", sent.subject, f"The status was {status}.")
    elif ended:
        if status != 404 and verb == "POST" and not changed:
            yield Violation("http-session", "ended", f"A deleted session got {status}, not 404.")
    elif changed:
        if verb == "POST" and sent.id is not ABSENT and len(changed) == 1:
            yield from _judge_changed_header(sent, revision, catalog)
    elif verb == "GET":
        if revision != MODERN and accepted and kind != "text/event-stream":
            yield Violation("http-status", "GET", f"A GET got {kind!r}, not a stream or 405.")
    elif verb == "POST" and sent.id is ABSENT:
        if accepted and status != 202:
            yield Violation("http-status", "notification", f"A notification got {status}, not 202.")
    elif verb == "POST" and status == 200 and kind not in ("application/json", "text/event-stream"):
        yield Violation("http-status", "content type", f"A request was answered as {kind!r}.")


def _judge_changed_header(sent: Sent, revision: str, catalog: Catalog) -> Iterator[Violation]:
    [(name, value)] = sent.message.headers.items()
    status, accepted = sent.status, sent.status < 300
    right = right_headers(sent, revision, catalog)
    how = "missing" if value is None else "wrong"
    got = f"A request with a {how} {name} header got {status}"
    if name == "origin" and ".invalid" in (value or ""):
        if accepted or (status != 403 and revision >= "2025-11-25"):
            yield Violation("http-origin", "foreign", f"The Origin {value} got {status}, not 403.")
    elif name == names.SESSION and revision != MODERN and accepted:
        yield Violation("http-session", how, f"{got}.", advisory=True)
    elif name in right and value != right[name] and status != 400:
        # Without the version header, a server may take the request for one of 2025-03-26.
        if name != names.VERSION or (value is not None and (revision == MODERN or accepted)):
            yield Violation("http-headers", f"{how} {name}", f"{got}, not 400.")
    elif status >= 500:
        yield Violation("internal-error", f"{name} header", f"{got}.")


def judge_header_error(sent: Sent, code: Any, catalog: Catalog) -> Iterator[Violation]:
    """On the modern revision, a 400 for one contradictory header has a code of its own."""
    if sent.status == 400 and not sent.flaw and len(sent.message.headers) == 1:
        [name] = sent.message.headers
        mirrored = name != names.VERSION and name in right_headers(sent, MODERN, catalog)
        if mirrored and code != errors.HEADER_MISMATCH:
            yield Violation("error-code", "a header mismatch", f"The code was {code}, not -32020.")
