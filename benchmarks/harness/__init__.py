"""What a scenario is made of, and how one of its rows is measured.

A scenario's `rows()` yields `Row`s. Each side of a row is a context manager that starts what it
needs and gives a function `measure(seconds)`, which works for about that long, checks every
answer, and returns a number or a `Sample`. All sides stay open while they take turns, so a
change in the machine's speed falls on each of them alike.
"""

import signal
import statistics
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest

OURS, MCP, FASTMCP, TYPESCRIPT = "trio-mcp", "mcp", "FastMCP", "TypeScript"
MIB = 2**20
NODE_WARM_UP = 3  # Seconds of load that Node needs to reach its full speed.


class WrongAnswer(Exception):
    pass


def expect(actual, expected):
    if actual != expected:
        raise WrongAnswer(f"expected {expected!r:.200}, got {actual!r:.200}")


class Sample(NamedTuple):
    value: float
    p50_ms: float | None = None
    p99_ms: float | None = None


class Target:
    """Be `times` as good as the best of the named sides, or as ours was in an earlier `Row`."""

    def __init__(self, times, *rivals):
        self.times, self.rivals = times, rivals

    def judge(self, row):
        samples = [r.ours if isinstance(r, Row) else row.medians.get(r) for r in self.rivals]
        if None in samples:
            return None
        best = (min if row.lower_is_better else max)(sample.value for sample in samples)
        ratio = row.ratio(best)
        names = [f'"{r.title}"' if isinstance(r, Row) else r for r in self.rivals]
        rival = names[0] if len(names) == 1 else "the better of " + " and ".join(names)
        return {
            "text": f"{ratio:.2f}x {rival} (target {self.times:g}x)",
            "met": ratio >= self.times,
        }


class Bound:
    """Be at least as good as a fixed value, in the row's unit."""

    def __init__(self, value):
        self.value = value

    def judge(self, row):
        word = "at most" if row.lower_is_better else "at least"
        return {"text": f"target {word} {self.value:,g}", "met": row.ratio(self.value) >= 1}


@dataclass
class Row:
    """One line of a table. The first side is ours, which the targets judge."""

    title: str
    unit: str
    sides: dict
    targets: list = field(default_factory=list)
    lower_is_better: bool = False
    effort: float = 1  # Scales the length of a round.
    max_rounds: int = 100
    patience: int = 60  # Seconds after which a round is given up.
    chart: bool = False
    medians: dict = field(default_factory=dict, init=False)

    @property
    def ours(self):
        return self.medians.get(next(iter(self.sides)))

    def ratio(self, other):
        """How many times better ours is than the other value."""
        return other / self.ours.value if self.lower_is_better else self.ours.value / other


@contextmanager
def _give_up_after(seconds):
    def give_up(*_):
        raise TimeoutError(f"no result in {seconds} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def _median(samples):
    columns = zip(*samples, strict=True)
    return Sample(*(None if None in column else statistics.median(column) for column in columns))


def run_row(row, *, rounds, seconds, only_ours=False):
    """Measure a row and return its record. A side that fails is reported; the others go on."""
    names = list(row.sides)[: 1 if only_ours else None]
    sides = {name: {} for name in names}
    measures, samples = {}, {name: [] for name in names}
    seconds *= row.effort

    @contextmanager
    def turn_of(name):
        try:
            with _give_up_after(row.patience):
                yield
        except pytest.skip.Exception as missing:
            sides[name]["skipped"] = missing.msg
        except Exception as error:
            sides[name]["failed"] = f"{type(error).__name__}: {error}"

    with ExitStack() as stack:
        for name in names:
            with turn_of(name):
                measures[name] = stack.enter_context(row.sides[name])
                measures[name](NODE_WARM_UP if name == TYPESCRIPT else seconds)
        for _ in range(min(rounds, row.max_rounds)):
            for name in (name for name in names if not sides[name]):
                with turn_of(name):
                    sample = measures[name](seconds)
                    samples[name].append(sample if isinstance(sample, Sample) else Sample(sample))

    for name in (name for name in names if not sides[name]):
        row.medians[name] = _median(samples[name])
        sides[name] = row.medians[name]._asdict() | {"rounds": [s.value for s in samples[name]]}
    verdicts = [target.judge(row) for target in row.targets] if row.ours else []
    return {
        "title": row.title,
        "unit": row.unit,
        "lower_is_better": row.lower_is_better,
        "chart": row.chart,
        "sides": sides,
        "targets": [verdict for verdict in verdicts if verdict],
    }
