"""Judging a list page by page: it has to end, keep its cache scope, and name each item once.

The request for each page inherits what the earlier pages showed. A page is stale if it brings no
new item.
"""

from typing import Any

from .case import LISTS, MODERN, dig
from .expect import Sent
from .ledger import Ledger

_MAX_PAGES = 3000
_MAX_STALE_PAGES = 200


def next_cursor(ledger: Ledger, sent: Sent, result: dict[str, Any]) -> str | None:
    """Judge one page. Returns the cursor to go on with, unless the list ends or never will."""
    member, key = LISTS[sent.method]
    items = result.get(member)
    found = [str(dig(item, key)) for item in items] if isinstance(items, list) else []
    fresh = set(found) - sent.seen
    sent.seen.update(fresh)
    if ledger.revision == MODERN and isinstance(scope := result.get("cacheScope"), str):
        if sent.scope and scope != sent.scope:
            detail = f"A {sent.scope!r:.20} page was followed by a {scope!r:.20} one."
            ledger.flag("cache-scope", sent.method, detail, sent)
        sent.scope = scope
    cursor, asked = result.get("nextCursor"), sent.params.get("cursor")
    # Before 2026-07-28 some servers write an empty cursor to say that the list has ended.
    if asked == "" and ledger.revision != MODERN and not (fresh and sent.rounds):
        return None
    sent.stale_pages = 0 if fresh else sent.stale_pages + 1
    if isinstance(cursor, str):
        if problem := _endless(sent, cursor):
            ledger.flag("pagination", sent.method, problem, sent)
            return None
        sent.seen.add((cursor,))
    if len(fresh) < len(found):
        ledger.flag("names", sent.method, "The list has the same item more than once.", sent)
    return cursor if isinstance(cursor, str) else None


def _endless(sent: Sent, cursor: str) -> str | None:
    if sent.stale_pages and (cursor,) in sent.seen:
        return f"The cursor {cursor!r:.80} came round again."
    if sent.stale_pages > _MAX_STALE_PAGES or sent.rounds >= _MAX_PAGES:
        return f"There was still a next page after {sent.rounds + 1} pages."
    return None
