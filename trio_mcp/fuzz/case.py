"""A case is plain data: bytes to send, and when. What they must bring about is in `expect`."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

MODERN = "2026-07-28"
LEGACY = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
BATCHING = "2025-03-26"
META = "io.modelcontextprotocol/"
VERSION = META + "protocolVersion"
CAPABILITIES = META + "clientCapabilities"
CANCELLED = "notifications/cancelled"
LISTEN = "subscriptions/listen"
CALLS = ("tools/call", "prompts/get", "resources/read")
# Method: the member that holds the items, and the one that names an item.
LISTS = {
    "tools/list": ("tools", "name"),
    "prompts/list": ("prompts", "name"),
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate"),
}
MISSING_URI = "trio-mcp-fuzz://missing.invalid/nothing"

Path = tuple[str | int, ...]
ABSENT: Any = msgspec.UNSET


class Message(msgspec.Struct, omit_defaults=True):
    """One line on stdio, or one HTTP request. `headers` override the right ones; None omits."""

    data: bytes
    headers: dict[str, str | None] = {}
    # An HTTP method, or "RAW" to write `data` to the socket as it is.
    verb: str = "POST"


class Step(msgspec.Struct, omit_defaults=True):
    """Messages that are sent together."""

    messages: list[Message]
    # Whether to wait for the responses, and then how long to listen before the next step.
    wait: bool = True
    pause: float = 0
    # Write this many bytes at a time.
    chunk: int = 0
    # How to react to a question from the server: one of `answers.MANNERS`, or `answers.VARY`.
    manner: str = "accept"


class Case(msgspec.Struct, omit_defaults=True):
    """`revision` asks for a session of its own, and `bare` for one without a handshake."""

    steps: list[Step]
    revision: str | None = None
    bare: bool = False
    # Seconds that its calls are known to need.
    needs: float = 0
    # Its messages are separate cases, which share one write only to save time.
    packed: bool = False

    @classmethod
    def of(cls, *messages: Message | bytes | dict[str, Any]) -> Case:
        return cls([step(*messages)])

    def unpack(self) -> list[Case]:
        if not self.packed:
            return [self]
        return [Case([step(message)], needs=self.needs) for message in self.steps[0].messages]


def step(*messages: Message | bytes | dict[str, Any], **options: Any) -> Step:
    return Step([m if isinstance(m, Message) else Message(encode(m)) for m in messages], **options)


def encode(value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # Lone surrogates have no form but an escape.
        return json.dumps(value, separators=(",", ":")).encode()


def loose(data: bytes) -> Any:
    """What a tolerant parser makes of `data`, or ABSENT."""
    try:
        return json.loads(data.decode("utf-8-sig", "replace"), strict=False)
    except ValueError, RecursionError:
        return ABSENT


def dig(value: Any, *path: str) -> Any:
    """The member at `path`, or None: nothing that a server sends has a shape we can count on."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every part of a JSON value, parents first, to a depth that is safe to recurse to."""
    yield path, value
    if isinstance(value, dict | list) and len(path) < 40:
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(child, (*path, key))


def put(value: Any, path: Path, new: Any) -> Any:
    """A copy of `value` with `new` at `path`. ABSENT removes that part."""
    if not path:
        return new
    copy: Any = value.copy()
    if len(path) > 1:
        copy[path[0]] = put(value[path[0]], path[1:], new)
    elif new is not ABSENT:
        copy[path[0]] = new
    elif isinstance(value, list) or path[0] in copy:
        del copy[path[0]]
    return copy


def is_id(value: Any) -> bool:
    return type(value) in (int, str)


class Writer:
    """Builds valid messages for one revision, with ids that never repeat."""

    def __init__(self, revision: str, first_id: int = 10_000) -> None:
        self.revision = revision
        self.modern = revision == MODERN
        self.capabilities: dict[str, Any] = {"elicitation": {}, "sampling": {}, "roots": {}}
        self._id = first_id

    def next_id(self) -> int:
        self._id += 1
        return self._id

    def request(
        self, method: str, params: Any = None, *, id: Any = ABSENT, progress: bool = False
    ) -> dict[str, Any]:
        number = self.next_id()
        params = dict(params or {})
        meta: dict[str, Any] = (
            {VERSION: self.revision, CAPABILITIES: self.capabilities} if self.modern else {}
        )
        if progress:
            meta["progressToken"] = number if number % 2 else f"p{number}"
        if meta := meta | params.get("_meta", {}):
            params["_meta"] = meta
        id = number if id is ABSENT else id
        return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}

    def ping(self, id: Any = ABSENT) -> dict[str, Any]:
        """The cheapest request that every server has to answer."""
        return self.request("server/discover" if self.modern else "ping", id=id)

    def initialize(self, revision: Any, capabilities: Any) -> dict[str, Any]:
        client = {"name": "trio-mcp-fuzz", "version": "1"}
        params = {"protocolVersion": revision, "capabilities": capabilities, "clientInfo": client}
        return self.request("initialize", params)


def notification(method: str, params: Any = ABSENT) -> dict[str, Any]:
    message: dict[str, Any] = put({"jsonrpc": "2.0", "method": method}, ("params",), params)
    return message


def cancel(id: Any) -> dict[str, Any]:
    return notification(CANCELLED, {"requestId": id})
