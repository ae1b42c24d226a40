"""What a client remembers: results that their server called fresh, and the tools that it listed."""

from collections import OrderedDict
from urllib.parse import unquote

import trio
from msgspec import Raw, Struct

from .. import types
from .._protocol.changes import Change
from .._protocol.headers import Bindings
from .._protocol.schema import PeerSchema, Schema
from ..errors import ProtocolError

_MAX_SIZE = 64 * 2**20
_OVERHEAD = 256
_ANYBODY = sentinel("_ANYBODY")
Key = tuple[str, str | None]


class KnownTool(Struct, gc=False):
    bindings: Bindings
    output_schema: types.JSONObject | None
    #: Made on first use, since most listed tools are never called.
    checker: Schema | None = None


class Cache:
    def __init__(self) -> None:
        # Kept as bytes, so that each caller gets objects of its own.
        self._results: OrderedDict[Key, tuple[float, Raw, object, Key]] = OrderedDict()
        self._size = 0
        #: Rises with each invalidation, so that an answer which crossed one is not kept.
        self.epoch = 0
        self.tools: dict[str, KnownTool] = {}

    def __len__(self) -> int:
        return len(self._results)

    def get(self, key: Key, credential: object) -> Raw | None:
        expiry, raw, owner, exact = self._results.get(_slot(key), (0.0, None, None, None))
        is_usable = exact == key and owner in (_ANYBODY, credential)
        return raw if is_usable and trio.current_time() < expiry else None

    def put(self, key: Key, raw: Raw, hints: types.CacheableResult, credential: object) -> None:
        self._drop(slot := _slot(key))
        if hints.ttl_ms and hints.ttl_ms > 0:
            expiry = trio.current_time() + min(hints.ttl_ms, 2**53) / 1000
            owner = _ANYBODY if hints.cache_scope == "public" else credential
            self._results[slot] = expiry, raw.copy(), owner, key
            self._size += len(raw) + _OVERHEAD
            while self._size > _MAX_SIZE:
                self._drop(next(iter(self._results)))

    def check_output(self, name: str, result: types.CallToolResult) -> None:
        """Hold a result against its tool's `outputSchema`, if the tool was listed."""
        if (tool := self.tools.get(name)) is None or tool.output_schema is None:
            return
        try:
            tool.checker = tool.checker or PeerSchema(tool.output_schema)
        except ValueError as error:
            message = f"{name!r} ran, but its result cannot be checked. {error}"
            raise ProtocolError(message) from None
        if problem := tool.checker.problem(result.structured_content):
            message = f"{name!r} ran, but its result does not match its outputSchema: {problem}"
            raise ProtocolError(message)

    def invalidate(self, change: Change) -> None:
        self.drop_results(change)
        if change.kind == "tools":
            self.tools.clear()

    def drop_results(self, change: Change) -> None:
        self.epoch += 1
        if change.kind == "resource":
            return self._drop(_slot(("resources/read", change.uri)))
        for key in [key for key in self._results if key[0].startswith(f"{change.kind}/")]:
            self._drop(key)

    def clear(self) -> None:
        for kind in ("tools", "prompts", "resources"):
            self.invalidate(Change(kind))

    def _drop(self, key: Key) -> None:
        if entry := self._results.pop(key, None):
            self._size -= len(entry[1]) + _OVERHEAD


def _slot(key: Key) -> Key:
    """The spellings of a URI share one, since a change may name any of them."""
    return key[0], key[1] and unquote(key[1])
