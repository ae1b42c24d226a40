"""The arguments that are tried by rote, before luck has its turn.

A plan belongs to its subject, so the second era goes on from where the first one stopped.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from .case import ABSENT, Path, put
from .generate import DURATION, Node
from .values import CHARACTERS, CONSTANTS, Dice, harmless

_MAX_PAIRS = 1500
_SPAN = 1100


class Plan:
    """Variations of `base`, which is a set of valid arguments."""

    def __init__(self, node: Node, base: dict[str, Any]) -> None:
        self._node, self._base = node, base
        # One argument at an edge: its path, and all the arguments.
        self.edges = node.variations()
        # For each argument, the edges that were valid and did not break the server.
        self.safe: dict[Path, list[Any]] = {}
        self.sweep = self._counted_sweep()
        # Whether the sweep has covered its main range.
        self.swept = False

    def _counted_sweep(self) -> Iterator[Any]:
        for count, arguments in enumerate(_sweep(self._base, self._node)):
            self.swept = count > _SPAN
            yield arguments
        self.swept = True

    def pairs(self, dice: Dice) -> Iterator[Any]:
        """Every two arguments at their outermost values, the rest plain or at an edge too."""
        ends = {
            path: [ABSENT, *values[:6], *values[6:][-3:], *_extremes(values)]
            for path, values in self.safe.items()
        }
        pairs = [
            (first, a, second, b)
            for first, second in itertools.islice(itertools.combinations(ends, 2), 200)
            for a in ends[first]
            for b in ends[second]
        ]
        dice.shuffle(pairs)
        for first, a, second, b in pairs[:_MAX_PAIRS]:
            arguments = self._base
            for path in ends if dice.random() < 0.5 else ():
                arguments = put(arguments, path, dice.pick(ends[path][1:]))
            yield put(put(arguments, first, a), second, b)


def _extremes(values: list[Any]) -> list[Any]:
    numbers = [value for value in values if type(value) in (int, float)]
    # Prompts and templates get their numbers as text.
    numerals = [text for text in ("-1", "0", "1") if text in values]
    return [min(numbers), max(numbers)] if numbers else numerals


def _sweep(base: dict[str, Any], node: Node) -> Iterator[Any]:
    """Every small number and length, and every odd character at each end of a text.

    All arguments move together, which also makes them equal, and then each moves alone.
    """
    members = node.branches[0].members
    free = [name for name in base if name in members and not members[name].branches[0].choices]
    numbers = [
        name for name in free if type(base[name]) in (int, float) and not DURATION.search(name)
    ]
    texts = [name for name in free if base[name] == "a"]
    lists = [name for name in free if isinstance(base[name], list) and len(base[name]) == 1]
    odd = [text for c in CHARACTERS for text in (f"a{c}", f"{c}a", c + c) if harmless(text)]

    def values(name: str) -> Iterator[Any]:
        if name in numbers:
            branch = members[name].branches[0]
            first = int(max(min(branch.high, 0), branch.low))
            span = itertools.chain(range(first, first + _SPAN), range(first - 1, first - 130, -1))
            return (n for n in span if branch.low <= n <= branch.high)
        lengths = (base[name] * n for n in range(300 if name in texts else 70))
        return itertools.chain(odd if name in texts else (), lengths)

    names = numbers + texts + lists
    for group in [names, *([name] for name in names if len(names) > 1)]:
        for row in itertools.zip_longest(*map(values, group)):
            yield base | {name: v for name, v in zip(group, row, strict=True) if v is not None}
    for number, name in itertools.product(CONSTANTS, numbers):
        if members[name].branches[0].low <= number <= members[name].branches[0].high:
            yield base | {name: number}
