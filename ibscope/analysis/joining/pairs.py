"""What the samples that two points share say of their order and their clocks.

Neither needs the other. A packet and its answer cross the same stretch in opposite senses, so the
difference of their apparent delays is a round trip, whose sign is the order whatever the offset.
"""

from typing import Any, NamedTuple

import numpy as np

from ibscope.analysis.arrays import Floats, Integers
from ibscope.analysis.joining import constants as col
from ibscope.analysis.joining.captures import Capture
from ibscope.analysis.joining.clocks import MOST_DRIFT, Fit, fit

BY_TTL, BY_ROUND_TRIP, BY_LOSS, BY_ARGUMENTS = range(4)
EVIDENCE = ("ttl", "rtt", "loss", "arguments")


class Pair(NamedTuple):
    hosts: Integers  # the pairs of hosts that both points saw, sorted
    senses: Integers  # for each: 1 if packets from the lower host pass the first point first, else -1
    evidence: Integers
    clock: Fit
    slowest: int  # delay among the samples
    usual: int  # that three quarters of them stay within


def host_pairs(directions: Integers) -> tuple[Integers, Integers]:
    """Return for each direction a number for its two hosts, and 1 if it leaves the lower or else -1."""
    sources, destinations = directions[:, col.SOURCE], directions[:, col.DESTINATION]
    low, high = np.minimum(sources, destinations), np.maximum(sources, destinations)
    return low ^ high >> 1, np.where(sources <= destinations, 1, -1)


class Samples:
    """A point's samples of flows, one for each key."""

    def __init__(self, capture: Capture) -> None:
        rows = capture.sketch.samples
        rows = rows[capture.flow_of[rows[:, col.WHO] >> 32] > 0]
        self.keys, firsts, counts = np.unique(rows[:, col.KEY], return_index=True, return_counts=True)
        self.times, self.numbers = rows[firsts, col.TIME], rows[firsts, col.WHO] >> 32
        self.is_single = (counts == 1) & (rows[firsts, col.ABOUT] & col.REPEAT == 0)
        self.directions, self.loss_side = capture.sketch.directions, capture.loss_side
        self.resolution = 1 if (self.times % 1000).any() else 1000


def compare(one: Samples, other: Samples) -> Pair | None:
    """Work out the order and the clocks of two points. Return None if they share no packet."""
    _, here, there = np.intersect1d(one.keys, other.keys, assume_unique=True, return_indices=True)
    if not len(here):
        return None
    is_single = one.is_single[here] & other.is_single[there]  # of the others, the round is in doubt
    if 10 * is_single.sum() < len(here):
        is_single[:] = True
    ours, theirs = one.directions[one.numbers[here]], other.directions[other.numbers[there]]
    names, ways = host_pairs(ours)
    hosts, pairs = np.unique(names, return_inverse=True)
    by_ttl = np.sign(np.bincount(pairs, ways * np.sign(ours[:, col.TTL] - theirs[:, col.TTL])))
    sides = one.loss_side[one.numbers[here]], other.loss_side[other.numbers[there]]
    by_loss = np.sign(np.bincount(pairs, ways * sides[0] * (sides[0] == -sides[1]))).astype(np.int64)
    starts = ours[:, col.FIRST_REQUEST]
    by_start = np.lexsort((starts, starts == 0, pairs))
    by_arguments = ways[by_start[np.searchsorted(pairs[by_start], np.arange(len(hosts)))]]

    kept = np.flatnonzero(is_single)
    kept = kept[np.lexsort((one.times[here[kept]], pairs[kept]))]
    pairs, ways, times = pairs[kept], ways[kept], one.times[here[kept]]
    origin, gaps = int(times.min()), other.times[there[kept]] - times
    base = int(np.sort(gaps)[len(gaps) // 2])
    times, gaps = (times - origin).astype(float), (gaps - base).astype(float)
    resolution = max(one.resolution, other.resolution)
    level = gaps - _rough_drift(2 * pairs + (ways > 0), times, gaps) * times
    by_trip = _by_round_trip(len(hosts), pairs, ways, times, level, resolution)
    senses = np.where(by_ttl, by_ttl, by_trip).astype(np.int64)

    onward = senses[pairs] * ways
    if (onward > 0).any() and (onward < 0).any():  # the clock is bounded, so one direction is enough
        known = fit(times[onward != 0], gaps[onward != 0], onward[onward != 0] > 0, resolution)
        delays = gaps - known.offset - known.drift * times
        votes = np.bincount(pairs, ways * np.sign(delays) * (abs(delays) > (known.error or 0)), len(hosts))
        senses = np.where(senses, senses, np.sign(votes)).astype(np.int64)
    evidence = np.select([by_ttl != 0, senses != 0, by_loss != 0], range(BY_ARGUMENTS), BY_ARGUMENTS)
    senses = np.where(senses, senses, by_loss)
    is_sure = (senses != 0)[pairs] | (not senses[pairs].any())
    senses = np.where(senses, senses, by_arguments)
    clock = fit(times[is_sure], gaps[is_sure], (senses[pairs] * ways)[is_sure] > 0, resolution)
    slowest, usual = (
        np.quantile(abs(gaps - clock.offset - clock.drift * times), (1, 0.75)).astype(int).tolist()
    )
    return Pair(
        hosts, senses, evidence, clock._replace(origin=origin, offset=clock.offset + base), slowest, usual
    )


def _rough_drift(groups: Integers, times: Floats, gaps: Floats) -> float:
    """Return the median slope between samples that go the same way and are half their group apart."""
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    early = np.flatnonzero(np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < sizes // 2)
    early, late = order[early], order[early + (sizes[early] + 1) // 2]
    apart = times[late] - times[early]
    if not (is_far := apart > apart.max(initial=0) / 4).any():
        return 0
    slopes = (gaps[late] - gaps[early])[is_far] / apart[is_far]
    return float(np.clip(np.median(slopes), -MOST_DRIFT, MOST_DRIFT))


def _by_round_trip(
    count: int, pairs: Integers, ways: Integers, times: Floats, gaps: Floats, resolution: int
) -> Any:
    """Return each host pair's sense (1 or -1) from its round trips, or 0 unless they clearly agree."""
    turns = np.flatnonzero((pairs[1:] == pairs[:-1]) & (ways[1:] != ways[:-1]))
    trips = ways[turns] * (gaps[turns] - gaps[turns + 1])
    # Rounding, and what may be left of the drift
    is_clear = abs(trips) > 2 * resolution + 1e-6 * (times[turns + 1] - times[turns])
    votes = np.bincount(pairs[turns], np.sign(trips) * is_clear, count)
    cast = np.bincount(pairs[turns], is_clear, count)
    leaning = np.bincount(pairs[turns], np.sign(trips) * (abs(trips) > resolution / 2), count)
    is_many = abs(leaning) > 4 * np.sqrt(np.bincount(pairs[turns], minlength=count))
    return np.where(2 * abs(votes) > cast, np.sign(votes), np.sign(leaning) * is_many)
