"""The four list methods, and their pages."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from .. import types
from ..errors import InvalidParamsError
from .context import RequestContext
lazy from .server import Server

_LISTS: dict[str, tuple[Callable[..., Any], Callable[[Server], Mapping[str, Any]]]] = {
    "tools/list": (types.ListToolsResult, lambda server: {t.name: t for t in server.tools}),
    "prompts/list": (types.ListPromptsResult, lambda server: server.prompts),
    "resources/list": (types.ListResourcesResult, lambda server: server.resources.fixed),
    "resources/templates/list": (
        types.ListResourceTemplatesResult,
        lambda server: server.resources.templates,
    ),
}


class Snapshot:
    """A list until its next change, so that a page costs no more than its own length.

    A cursor names the entry before its page. So a change elsewhere cannot shift pages, and any
    worker can serve the next one.
    """

    def __init__(self, entries: dict[str, Any]) -> None:
        self.entries = list(entries.values())
        self.cursors = [key.encode().hex() for key in entries]
        self.positions = {cursor: n for n, cursor in enumerate(self.cursors)}
        self.varies_by_user = any(entry.scopes for entry in self.entries)


async def page(ctx: RequestContext) -> Any:
    server, scopes = ctx.session.server, ctx.scopes
    result_type, entries_of = _LISTS[ctx.method]
    snapshots = server.snapshots
    if (snapshot := snapshots.get(ctx.method)) is None:
        snapshot = snapshots[ctx.method] = Snapshot(dict(entries_of(server)))
    cursor, entries = ctx.read(types.PaginatedRequestParams).cursor, snapshot.entries
    start = snapshot.positions.get(cursor, len(entries)) if cursor else 0
    shown = (n for n in range(start, len(entries)) if server.shows(entries[n], scopes))
    # A cursor that names a hidden entry is refused like one that names nothing.
    if cursor and next(shown, None) != start:
        raise InvalidParamsError("The cursor is not valid, or the list has changed")
    positions = list(islice(shown, server.page_size))
    return result_type(
        [entries[n].definition for n in positions],
        next_cursor=None if next(shown, None) is None else snapshot.cursors[positions[-1]],
        ttl_ms=server.cache_ttl_ms,
        cache_scope="private" if snapshot.varies_by_user else server.cache_scope,
    )
