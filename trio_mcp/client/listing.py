"""Lists and reads: pages, cache hints, and entries that are malformed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import trio
from msgspec import Raw

from .. import codec, types
from ..errors import DecodeError, InvalidParamsError, ProtocolError
from . import rounds
from .cache import KnownTool
from .exchange import PLAIN, Caller, parse_result

if TYPE_CHECKING:
    from .link import Link

T = TypeVar("T", bound=types.CacheableResult)
MAX_PAGES = 10_000


class Listing(NamedTuple):
    method: str
    result: Any
    field: str
    wire_field: str
    entry: Any


LISTINGS = {
    "tools": Listing("tools/list", types.ListToolsResult, "tools", "tools", types.Tool),
    "prompts": Listing("prompts/list", types.ListPromptsResult, "prompts", "prompts", types.Prompt),
    "resources": Listing(
        "resources/list", types.ListResourcesResult, "resources", "resources", types.Resource
    ),
    "resource_templates": Listing(
        "resources/templates/list",
        types.ListResourceTemplatesResult,
        "resource_templates",
        "resourceTemplates",
        types.ResourceTemplate,
    ),
}


async def get_all(link: Link, kind: str, refresh: bool, max_pages: int = MAX_PAGES) -> list[Any]:
    listing = LISTINGS[kind]
    entries: list[Any] = []
    cursor: str | None = None
    seen: set[str] = set()
    for _ in range(max_pages):
        # If it does mean the end, following it brings an error or nothing new.
        may_be_end = cursor == "" and link.greeting.revision.empty_cursor_may_end
        try:
            page = await get_page(link, listing, cursor, refresh)
        except InvalidParamsError:
            if may_be_end:
                return entries
            raise
        found = getattr(page, listing.field)
        if may_be_end and {*map(codec.encode, found)} <= {*map(codec.encode, entries)}:
            return entries
        entries += found
        if (cursor := page.next_cursor) is None:
            return entries
        if cursor in seen:
            raise ProtocolError(f"{listing.method} repeats the cursor {cursor!r:.100}")
        seen.add(cursor)
    raise ProtocolError(f"{listing.method} has more than {max_pages} pages (max_pages)")


async def get_page(link: Link, listing: Listing, cursor: str | None, refresh: bool) -> Any:
    params = {} if cursor is None else {"cursor": cursor}
    parse = partial(_parse_page, link, listing)
    page = await fetch(link, listing.method, params, PLAIN, refresh, parse)
    if isinstance(page, types.ListToolsResult):
        page.tools = [tool for tool in page.tools if _learn(link, tool)]
    return page


async def fetch(
    link: Link,
    method: str,
    params: types.JSONObject,
    caller: Caller,
    refresh: bool,
    parse: Callable[[Raw | bytes], T],
) -> T:
    """A cacheable result: from the cache while it is fresh, else from the server."""
    key, epoch = (method, params.get("cursor", params.get("uri"))), link.cache.epoch
    credential = link.connection.credential()
    if not refresh and link.is_ready and (cached := link.cache.get(key, credential)) is not None:
        await trio.lowlevel.checkpoint()
        return parse(cached)
    result, raw = await rounds.see_through(link, method, params, caller, parse)
    # What depended on answers is not for reuse.
    if raw is not None and link.cache.epoch == epoch:
        link.cache.put(key, raw, result, credential)
    return result


def _parse_page(link: Link, listing: Listing, raw: Raw | bytes) -> Any:
    try:
        return parse_result(raw, listing.result, listing.method)
    except ProtocolError:
        members = parse_result(raw, dict[str, Raw], listing.method)
    entries = parse_result(members.get(listing.wire_field, b"null"), list[Raw], listing.method)
    rest = codec.encode({**members, listing.wire_field: []})
    page = parse_result(rest, listing.result, listing.method)
    for entry in entries:
        try:
            getattr(page, listing.field).append(codec.parse(entry, listing.entry))
        except DecodeError as error:
            link.warn(f"Left out {_name_of(entry)} from {listing.method}: {error}")
    return page


def _name_of(entry: Raw) -> str:
    try:
        return f"{codec.parse(entry, types.JSONObject)['name']!r:.200}"
    except (DecodeError, KeyError):
        return repr(bytes(entry)[:200].decode(errors="replace"))


def _learn(link: Link, tool: types.Tool) -> bool:
    """Keep what calls to the tool need, and say whether it can be called at all."""
    try:
        if tool.input_schema.get("type", "object") != "object":
            raise ValueError("its input schema is not that of an object")
        link.cache.tools[tool.name] = KnownTool(
            link.transport.bindings_of(tool), tool.output_schema
        )
    except ValueError as error:
        link.warn(f"Left out {tool.name!r:.200} from tools/list: {error}")
        return False
    return True
