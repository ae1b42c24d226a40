"""What the specification promises in return for some bytes.

Expectations are worked out from the bytes alone, never attached by whatever made them. So any
mutation of a case, and each step of shrinking it, is judged as fairly as the original.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from .. import errors
from .._protocol import headers as names
from . import shapes
from .case import (
    ABSENT,
    BATCHING,
    CALLS,
    CANCELLED,
    CAPABILITIES,
    LEGACY,
    LISTS,
    MISSING_URI,
    MODERN,
    VERSION,
    Case,
    Message,
    dig,
    encode,
    is_id,
    loose,
    walk,
)
from .catalog import Catalog

HUGE = 2**20
_DEEP = 30
_SAFE_INTEGER = 2**53 - 1
_LONG_NUMBER = re.compile(rb"[:,\[]-?\d{19}")
_ID = re.compile(rb'"id"\s*:\s*(-?\d{1,30}|"[\w-]*")')
_MEMBERS = {"jsonrpc", "id", "method", "params"}
# Methods that some revision or extension defines, and that a server may therefore know.
_FAMILIAR = re.compile(
    r"(tasks|notifications|sampling|elicitation|roots|logging|completion|subscriptions)/.*"
    r"|ping|initialize|server/discover|resources/(un)?subscribe"
)
INVALID_PARAMS = "invalid params"
EXTREME_NUMBER = "an extreme number"
LARGE_ID = "a large id"
RESPONSE = "a response"
INVALID_ENVELOPE = "an invalid envelope"


class Refusal(NamedTuple):
    """An error that is due: why, its code, and the checks that a result or another code break."""

    reason: str
    code: int
    served: str | None = "not-refused"
    miscoded: str = "error-code"
    status: int | None = None


@dataclass(slots=True, eq=False)
class Sent:
    """A message that we sent, what it is owed, and what has become of it."""

    message: Message
    id: Any = ABSENT
    method: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    # What is wrong with it, if anything. A server may refuse, accept or ignore a murky message.
    flaw: str = ""
    murky: bool = False
    # The check that silence would break, if any.
    owed: str | None = None
    refusal: Refusal | None = None
    members: list[Sent] = field(default_factory=list)
    # Ids under which a tolerant server might answer it.
    aliases: list[Any] = field(default_factory=list)

    case: Case | None = None
    manner: str = "accept"
    barrier: bool = False
    alone: bool = True
    response: dict[str, Any] | None = None
    size: int = 0
    status: int = 0
    progress: list[float] = field(default_factory=list)
    acknowledged: bool = False
    # The cacheScope of the latest page of its list.
    scope: str = ""
    cancelled: bool = False
    # When the server answered a request that we sent after the cancellation.
    cancel_seen: float | None = None
    # Whether its cancellation may have arrived first, on another connection.
    overtaken: bool = False
    # For a ping: the requests that were cancelled just before it.
    after: Sequence[Sent] = ()
    # The earlier pages or rounds of the same exchange, and their cursors and names.
    rounds: int = 0
    seen: set[Any] = field(default_factory=set)
    stale_pages: int = 0
    tampered: bool = False

    @property
    def name(self) -> str:
        name = self.params.get("name") if self.method in CALLS else None
        return name if isinstance(name, str) else ""

    @property
    def result(self) -> Any:
        return self.response and self.response.get("result")

    @property
    def served(self) -> bool:
        return bool(self.result) and not dig(self.result, "isError")

    @property
    def subject(self) -> str:
        """A few stable words for what was sent."""
        if self.owed == "batch":
            return "a batch"
        if self.flaw or self.refusal:
            return self.refusal.reason if self.refusal else self.flaw
        if self.message.verb != "POST":
            return f"HTTP {self.message.verb}"
        if self.id is ABSENT:
            return "a cancellation" if self.method == CANCELLED else "a notification"
        return self.call

    @property
    def call(self) -> str:
        return f"{self.method} {self.name}".strip()[:100]


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise KeyError
    return members


def _parse(data: bytes) -> tuple[Any, str]:
    """The value, and the reason if a server would be within its rights not to read it."""
    try:
        value = msgspec.json.decode(data)
    except ValueError, RecursionError:
        value = loose(data)
        if not data.isascii() and b"\xef\xbf\xbd" in data.decode(errors="replace").encode():
            return value, "bad encoding"
        if data.count(b"[") + data.count(b"{") > 200:
            return value, "deep nesting"
        if value is ABSENT or re.search(rb"[\0-\x1f]|NaN|Infinity", data):
            return value, "invalid JSON"
        return value, EXTREME_NUMBER if re.search(rb"\d{99}|\de\d{3}", data) else "bad encoding"
    if len(data) > HUGE:
        return value, "a huge message"
    if data.count(b"[") + data.count(b"{") > _DEEP and any(len(p) > _DEEP for p, _ in walk(value)):
        return value, "deep nesting"
    if _LONG_NUMBER.search(data) and any(
        type(part) is int and not -(2**63) <= part < 2**63 for _, part in walk(value)
    ):
        return value, EXTREME_NUMBER
    if encode(value) != data:
        if re.search(rb"[\r\n]", data.removesuffix(b"\r")):
            return value, "a line break"
        try:
            json.loads(data, object_pairs_hook=_unique)
        except KeyError:
            return value, "duplicate members"
    return value, ""


def read(message: Message, revision: str, catalog: Catalog) -> Sent:
    sent = Sent(message)
    if message.verb != "POST":
        sent.murky = message.verb == "RAW"
        return sent
    value, sent.flaw = _parse(message.data)
    if isinstance(value, list) and value and not sent.flaw:
        sent.flaw = "a batch"
        members = [read(Message(encode(item)), revision, catalog) for item in value]
        if revision == BATCHING and all(m.method and not m.flaw for m in members):
            sent.members = members
            for member in members:
                member.owed = member.owed and "batch"
            return sent
    if isinstance(value, dict):
        _read_object(sent, value)
    else:
        sent.flaw = sent.flaw or "something other than an object"
    if sent.flaw not in ("", INVALID_ENVELOPE):
        sent.murky = True
        found = _ID.findall(message.data.replace(b"\0", b""))
        sent.aliases += [loose(id) for id in found]
    elif sent.flaw:
        sent.owed = "malformed-request" if is_id(sent.id) else None
    else:
        _read_request(sent, revision, catalog)
    return sent


def _read_object(sent: Sent, value: dict[str, Any]) -> None:
    id, method, params = value.get("id", ABSENT), value.get("method"), value.get("params", {})
    sent.method = method if isinstance(method, str) else ""
    sent.params = params if isinstance(params, dict) else {}
    if "method" not in value and ("result" in value or "error" in value):
        sent.flaw = sent.flaw or RESPONSE
        return
    if is_id(id):
        sent.id = id
    elif id is not ABSENT:
        sent.flaw = sent.flaw or "an invalid id"
        sent.aliases = [str(id), json.dumps(id)]
        if isinstance(id, float | bool) and abs(id) < 1e300:
            sent.aliases.append(int(id))
    well_formed = value.get("jsonrpc") == "2.0" and sent.method and value.keys() <= _MEMBERS
    if not (well_formed and isinstance(params, dict | list)):
        sent.flaw = sent.flaw or INVALID_ENVELOPE
    elif isinstance(params, list) and not sent.flaw:
        # JSON-RPC allows a list here and MCP does not, so it is a request, with invalid params.
        sent.params = {"_meta": params}


def _read_request(sent: Sent, revision: str, catalog: Catalog) -> None:
    method, params = sent.method, sent.params
    if sent.id is ABSENT:
        rules = LEGACY[-1]
        if shapes.fault(rules, "client", method if method == CANCELLED else "", params):
            sent.flaw = INVALID_PARAMS
        return
    # JavaScript cannot read a larger id, and silence on an unreadable id is allowed.
    readable = isinstance(sent.id, str) or abs(sent.id) <= _SAFE_INTEGER
    token = dig(params, "_meta", "progressToken")
    if not readable or (isinstance(token, int | float) and abs(token) > _SAFE_INTEGER):
        sent.flaw = LARGE_ID
        return
    sent.owed = "no-response"
    version = dig(params, "_meta", VERSION)
    if shapes.fault(revision, "client", method, params):
        sent.flaw = INVALID_PARAMS
        if version == revision == MODERN and method in (*LISTS, *CALLS):
            meta = params["_meta"]
            whole = params | {"_meta": meta | {CAPABILITIES: {}}}
            if CAPABILITIES not in meta and not shapes.fault(revision, "client", method, whole):
                sent.refusal = Refusal("no client capabilities", errors.INVALID_PARAMS, status=400)
    elif revision == MODERN and version != MODERN:
        sent.flaw = "another version"
        if re.fullmatch(r"\d{4}-\d\d-\d\d", version) and version not in LEGACY and method in LISTS:
            # A server with both eras may take an early date for a legacy request.
            miscoded = "error-code" if version > MODERN else "advised-code"
            code = errors.UNSUPPORTED_VERSION
            sent.refusal = Refusal("an unknown version", code, miscoded=miscoded, status=400)
    elif not sent.message.headers:
        sent.refusal = _refusal(sent, revision == MODERN, catalog)


def _refusal(sent: Sent, modern: bool, catalog: Catalog) -> Refusal | None:
    method, params = sent.method, sent.params
    if method not in CALLS and method not in LISTS:
        if _FAMILIAR.fullmatch(method):
            return None
        if not re.fullmatch(r"[\w/.$-]{1,100}", method, re.ASCII):
            sent.flaw = "an unusual method name"
            return None
        return Refusal("an unknown method", errors.METHOD_NOT_FOUND, status=404 if modern else None)
    if not catalog.declares(method) or not catalog.complete:
        return None
    if method == "resources/read" and params["uri"] == MISSING_URI:
        if modern:
            return Refusal("an unknown resource", errors.INVALID_PARAMS, "advised-code")
        code = errors.RESOURCE_NOT_FOUND
        return Refusal("an unknown resource", code, "advised-code", "advised-code")
    if method in CALLS[:2]:
        kind = method.partition("/")[0]
        if sent.name not in catalog.items[f"{kind}/list"]:
            # A server may match names loosely, or have some that it does not list.
            served = "not-refused" if sent.name.startswith("trio-mcp-fuzz") else None
            reason = f"an unknown {kind[:-1]}"
            return Refusal(reason, errors.INVALID_PARAMS, served, "advised-code")
    if method in catalog.paginated and str(params.get("cursor")).startswith("trio-mcp-fuzz"):
        return Refusal("an invalid cursor", errors.INVALID_PARAMS, "advised-code", "advised-code")
    return None


def right_headers(sent: Sent, revision: str, catalog: Catalog) -> dict[str, str]:
    """The MCP headers that a correct client would send with this message."""
    if revision != MODERN:
        handshake = sent.method == "initialize"
        return {} if handshake or revision < "2025-06-18" else {names.VERSION: revision}
    version = dig(sent.params, "_meta", VERSION)
    found = {names.VERSION: names.encode_value(version if isinstance(version, str) else revision)}
    if sent.method:
        bindings = catalog.bindings.get(sent.name, {}) if sent.method == "tools/call" else {}
        found |= names.mirror(sent.method, sent.params, {} if sent.murky else bindings)
        found[names.METHOD] = names.encode_value(sent.method)
    return found
