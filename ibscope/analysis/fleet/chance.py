"""Computes how likely it is that faults gather on a host or a port by chance."""

import math


def log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)


def log_at_least(hits: int, marked: int, draws: int, total: int) -> float:
    """Return the log of the chance of `hits` or more marked draws (Fisher's exact test, one-sided)."""
    lowest = max(hits, draws - (total - marked))
    terms = [
        log_choose(marked, each) + log_choose(total - marked, draws - each)
        for each in range(lowest, min(marked, draws) + 1)
    ]
    largest = max(terms)
    return min(
        largest + math.log(sum(math.exp(term - largest) for term in terms)) - log_choose(total, draws), 0
    )
