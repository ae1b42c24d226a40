"""Each library's client calls the same library's server: as a subprocess, over HTTP and in its own
process, in both eras. A cell has our rate, and how many times `mcp`'s that is. Most inputs come in
two sizes and are counted in items, so a cost that is linear shows as the same rate at both. Bold
marks a missed target: 2x `mcp` (1x for text and images), or at the larger size two thirds of the
rate at the smaller. A side fails if it gives no result in 10 s.
Over HTTP each call in flight holds a connection. Our client opens 512 and `mcp`'s 100, so the
10,000 calls are in `cancelling`. In memory our messages pass through the codec, and `mcp`'s do not.
"""

import itertools
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from benchmarks.harness import MCP, OURS, Row, Target
from benchmarks.harness.clients import client_process
from benchmarks.harness.servers import large_server, serving

ON_REQUEST = True


class Work(NamedTuple):
    title: str
    unit: str
    job: str
    size: int
    times: float = 2  # Against mcp. Work that is bound by copying bytes need only be level.
    setup: str | None = None
    items: int | None = None  # How many a job does, if that is not its size.
    max_rounds: int = 3


CALLS = [("async def tool", "add"), ("def tool", "add in a thread"), ("elicitation", "elicit")]
# Elsewhere mcp answers HTTP in plain JSON, which is faster and has no 1 MiB limit on an event.
NEED_STREAMS = {"elicit", "progress", "cancel"}


def sized_work(transport):
    parked = 500 if transport == "HTTP" else 10_000
    reads = {"unit": "reads/s", "size": 1000, "items": 10}
    return [
        Work("{:,} structured rows", "rows/s", "table", 10_000),
        Work("{:,} non-ASCII characters", "characters/s", "text", 1_000_000, times=1),
        Work("a {} MiB image", "MiB/s", "image", 20, times=1),
        Work("{:,} progress reports", "reports/s", "progress", 10_000, max_rounds=1),
        Work("{:,} calls in flight, then cancelled", "calls/s", "cancel", parked),
        # A server only grows, so these come last.
        Work("{:,} templates", job="read shelves", setup="stock shelves", **reads),
        Work("{:,} templates that begin alike", job="read boxes", setup="stock boxes", **reads),
        Work("listing {:,} tools", "tools/s", "list_tools", 5000, setup="stock tools"),
    ]


class Pair(ExitStack):
    """A client and its server. They start on first use, and serve many rows unless one fails."""

    def __init__(self, library, transport, era, *flags):
        super().__init__()
        self._library, self._transport, self._era = library, transport, era
        self._flags = flags
        self._run = None

    def _start(self):
        target = large_server(self._library, *self._flags)
        if self._transport == "memory":
            target = ["memory"]
        elif self._transport == "HTTP":
            target = [self.enter_context(serving(target))[0]]
        return self.enter_context(client_process(self._library, self._era, target))

    def run(self, *args, **options):
        try:
            self._run = self._run or self._start()
            return self._run(*args, **options).value
        except Exception:
            self._run = None
            self.close()
            raise

    @contextmanager
    def side(self, job, *, setup=None, items=1, **options):
        if setup:
            self.run(setup, 0, **options)
        yield lambda seconds: items * self.run(job, seconds, **options)


def rows_on(transport, era):
    def row(title, unit, targets, job, max_rounds=3, **options):
        theirs = in_json if transport == "HTTP" and job not in NEED_STREAMS else streaming
        sides = {OURS: ours.side(job, **options), MCP: theirs.side(job, **options)}
        title = f"{transport}, {era}: {title}"
        patience = 60 if options.get("setup") else 10  # Registering thousands of tools is slow.
        return Row(
            title, unit, sides, targets, effort=0.5, max_rounds=max_rounds, patience=patience
        )

    def sized_row(work, size, *targets):
        targets = [Target(work.times, MCP), *targets]
        options = {"size": size, "setup": work.setup, "items": work.items or size}
        return row(
            work.title.format(size), work.unit, targets, work.job, work.max_rounds, **options
        )

    with (
        Pair(OURS, transport, era) as ours,
        Pair(MCP, transport, era) as streaming,
        Pair(MCP, transport, era, "--json") as in_json,
    ):
        for (title, job), calls in itertools.product(CALLS, (1, 32)):
            yield row(
                f"{title}, {calls} in flight", "calls/s", [Target(2, MCP)], job, in_flight=calls
            )
        for work in sized_work(transport):
            yield (small := sized_row(work, work.size // 10))
            yield sized_row(work, work.size, Target(0.67, small))


def rows():
    for transport, era in itertools.product(("stdio", "HTTP", "memory"), ("modern", "legacy")):
        yield from rows_on(transport, era)
