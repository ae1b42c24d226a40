"""The large inputs of `everywhere` once more, with our client and server in one process, for the
most memory that each holds at a time. `tracemalloc` counts it, which misses the validator's own.
"""

from benchmarks.everywhere import Pair, sized_work
from benchmarks.harness import OURS, Row, Target

ON_REQUEST = True


def rows():
    def row(work, size, *targets):
        side = pair.side(work.job, setup=work.setup, items=1 / size, size=size, traced=True)
        title, options = work.title.format(size), {"lower_is_better": True, "max_rounds": 1}
        return Row(title, "bytes for each", {OURS: side}, list(targets), **options)

    with Pair(OURS, "memory", "modern") as pair:
        for work in sized_work("memory"):
            if work.items is None:  # The others do the same at each size.
                yield (small := row(work, work.size // 10))
                yield row(work, work.size, Target(0.67, small))
