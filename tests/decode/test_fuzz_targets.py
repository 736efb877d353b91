"""A short seeded run of each fuzz target, which needs neither atheris nor clang."""

from random import Random

import pytest

from fuzz.target import NAMES, named, plain_scramble

# test_bad_input.py and test_filters.py have these already; a few rounds keep their targets working.
_COVERED = ("formats", "scanner", "filters")


@pytest.mark.parametrize("name", NAMES)
def test_mutated_seeds_find_no_fault(name):
    target, random = named(name), Random(name)
    seeds, outcomes = list(target.seeds()), set()
    for _ in range(rounds := 20 if name in _COVERED else 100):
        data = random.choice(seeds)
        for _ in range(random.randint(1, 4)):
            data = target.mutate(data, random, plain_scramble(random))
        outcomes.add(repr(target.run(data)))
    assert len(outcomes) > rounds // 5, "the inputs hardly reach the product"
