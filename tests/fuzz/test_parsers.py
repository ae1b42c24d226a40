"""The harnesses of fuzz/parsers.py hold on their seeds, and on seeded changes to them."""

from random import Random

import pytest

from fuzz.parsers import SEEDS


@pytest.mark.parametrize("harness", SEEDS, ids=lambda harness: harness.__name__)
def test_a_parser_keeps_its_properties(harness):
    random = Random(1)
    for seed in SEEDS[harness]:
        harness(seed)
        for _ in range(300):
            at, start = random.randrange(len(seed)), random.randrange(len(seed))
            harness(seed[:at] + seed[start : start + random.randrange(6)] + seed[at + 1 :])
