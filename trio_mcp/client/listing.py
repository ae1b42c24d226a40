"""Lists and reads: pages, cache hints, and entries that are malformed."""

from functools import partial
from typing import Any, NamedTuple, get_args

import trio
from msgspec import Raw, structs

from .. import codec, types
from ..errors import DecodeError, InvalidParamsError, ProtocolError
from .cache import KnownTool
from .exchange import PLAIN, Caller, parse_result
from .link import Link
from .rounds import Parse, see_through

MAX_PAGES = 10_000


class Listing(NamedTuple):
    method: str
    result: Any


#: By kind, which is also the name of the result's first field: the one that holds the entries.
LISTINGS = {
    "tools": Listing("tools/list", types.ListToolsResult),
    "prompts": Listing("prompts/list", types.ListPromptsResult),
    "resources": Listing("resources/list", types.ListResourcesResult),
    "resource_templates": Listing("resources/templates/list", types.ListResourceTemplatesResult),
}


async def get_all(link: Link, kind: str, refresh: bool, max_pages: int = MAX_PAGES) -> list[Any]:
    method = LISTINGS[kind].method
    entries: list[Any] = []
    cursor: str | None = None
    seen: set[str] = set()
    for _ in range(max_pages):
        # If it does mean the end, following it brings an error or nothing new.
        may_be_end = cursor == "" and link.greeting.revision.empty_cursor_may_end
        try:
            page = await get_page(link, kind, cursor, refresh)
        except InvalidParamsError:
            if may_be_end:
                return entries
            raise
        found = getattr(page, kind)
        if may_be_end and {*map(codec.encode, found)} <= {*map(codec.encode, entries)}:
            return entries
        entries += found
        if (cursor := page.next_cursor) is None:
            return entries
        if cursor in seen:
            raise ProtocolError(f"{method} repeats the cursor {cursor!r:.100}")
        seen.add(cursor)
    raise ProtocolError(f"{method} has more than {max_pages} pages (max_pages)")


async def get_page(link: Link, kind: str, cursor: str | None, refresh: bool) -> Any:
    params = {} if cursor is None else {"cursor": cursor}
    parse = partial(_parse_page, link, *LISTINGS[kind])
    page = await fetch(link, LISTINGS[kind].method, params, PLAIN, refresh, parse)
    if kind == "tools":
        page.tools = [tool for tool in page.tools if _learn(link, tool)]
    return page


async def fetch[T: types.CacheableResult](
    link: Link,
    method: str,
    params: types.JSONObject,
    caller: Caller,
    refresh: bool,
    parse: Parse[T],
) -> T:
    """A cacheable result: from the cache while it is fresh, else from the server."""
    link.greeting.require(method)
    key, epoch = (method, params.get("cursor", params.get("uri"))), link.cache.epoch
    credential = link.connection.credential()
    if not refresh and link.is_ready and (cached := link.cache.get(key, credential)) is not None:
        await trio.lowlevel.checkpoint()
        return parse(cached)
    result, raw = await see_through(link, method, params, caller, parse)
    # What depended on answers is not for reuse.
    if raw is not None and link.cache.epoch == epoch:
        if link.connection.credential() != credential:
            credential = object()  # It may have been fetched with either, so it is nobody's.
        link.cache.put(key, raw, result, credential)
    return result


def _parse_page(link: Link, method: str, result: Any, raw: Raw) -> Any:
    try:
        return parse_result(raw, result, method)
    except ProtocolError:
        members, field = parse_result(raw, dict[str, Raw], method), structs.fields(result)[0]
    entries = parse_result(members.get(field.encode_name, b"null"), list[Raw], method)
    page = parse_result(codec.encode({**members, field.encode_name: []}), result, method)
    for entry in entries:
        try:
            getattr(page, field.name).append(codec.parse(entry, get_args(field.type)[0]))
        except DecodeError as error:
            link.connection.warn(f"Left out {_name_of(entry)} from {method}: {error}")
    return page


def _name_of(entry: Raw) -> str:
    try:
        return f"{codec.parse(entry, types.JSONObject)['name']!r:.200}"
    except DecodeError, KeyError:
        return repr(bytes(entry)[:200].decode(errors="replace"))


def _learn(link: Link, tool: types.Tool) -> bool:
    """Keep what calls to the tool need, and say whether it can be called at all."""
    try:
        if tool.input_schema.get("type", "object") != "object":
            raise ValueError("its input schema is not that of an object")
        bindings = link.transport.bindings_of(tool)
    except ValueError as error:
        link.connection.warn(f"Left out {tool.name!r:.200} from tools/list: {error}")
        return False
    link.cache.tools[tool.name] = KnownTool(bindings, tool.output_schema)
    return True
