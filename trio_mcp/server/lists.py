"""The four list methods, and their pages."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from .. import types
from ..errors import InvalidParamsError
from .context import RequestContext

if TYPE_CHECKING:
    from .server import Server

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
        self.cursors = {entry: key.encode().hex() for key, entry in entries.items()}
        self.positions = {cursor: n for n, cursor in enumerate(self.cursors.values())}
        self.varies_by_user = any(entry.scopes for entry in self.entries)


async def page(ctx: RequestContext) -> Any:
    server, scopes = ctx.session.server, ctx.scopes
    result_type, entries_of = _LISTS[ctx.method]
    snapshots = server.snapshots
    if (snapshot := snapshots.get(ctx.method)) is None:
        snapshot = snapshots[ctx.method] = Snapshot(dict(entries_of(server)))

    def shown_from(start: int) -> Iterator[Any]:
        rest = map(snapshot.entries.__getitem__, range(start, len(snapshot.entries)))
        return (entry for entry in rest if server.shows(entry, scopes))

    cursor = ctx.read(types.PaginatedRequestParams).cursor
    shown = shown_from(snapshot.positions.get(cursor, 0) if cursor else 0)
    # A cursor that names a hidden entry is refused like one that names nothing.
    if cursor and snapshot.cursors.get(next(shown, None)) != cursor:
        raise InvalidParamsError("The cursor is not valid, or the list has changed")
    entries = list(islice(shown, server.page_size))
    return result_type(
        [entry.definition for entry in entries],
        next_cursor=snapshot.cursors[entries[-1]] if next(shown, None) else None,
        ttl_ms=server.cache_ttl_ms,
        cache_scope="private" if snapshot.varies_by_user else server.cache_scope,
    )
