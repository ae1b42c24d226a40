"""The servers that `trio-mcp proxy` runs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec.structs import replace

from ..client.options import Options
from ..pool.config import Entry
from ..pool.pool import Pool, open_pool
from ..proxy.gateway import Gateway
from ..proxy.proxy import EVERY_QUESTION, Proxy
from ..server.server import Server
from .text import note, one_line, opener, show_wire


def for_one(entry: Entry, era: str, wire: bool, *, exclusive: bool) -> Server:
    return Proxy(opener(entry, shows_stderr=True), exclusive=exclusive, **_options(era, wire))


def for_all(config: Path, era: str, wire: bool, publish_gated: bool) -> Server:
    # No roots: one client's would confine, or free, a server for every client.
    questions = replace(EVERY_QUESTION, roots=None)

    @asynccontextmanager
    async def pool() -> AsyncIterator[Pool]:
        options = _options(era, wire) | {"capabilities": questions}
        async with open_pool(config, **options) as pool:
            gated = [tool.name for tool in pool.toolbox if tool.needs_approval]
            if gated and not publish_gated:
                names = one_line(", ".join(gated))
                note(f"Withheld as destructive: {names}. --publish-gated publishes them.")
            yield pool

    return Gateway(pool(), publish_gated=publish_gated)


def _options(era: str, wire: bool) -> Options:
    return {"era": era, "on_wire": show_wire} if wire else {"era": era}
