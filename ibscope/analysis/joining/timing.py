"""Puts the points on one clock, and decides how far apart two sightings of a packet can be."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.joining import constants as col
from ibscope.analysis.joining.clocks import chained
from ibscope.analysis.joining.pairs import Pair
from ibscope.analysis.joining.sketches import Sketch

_LEAST_WINDOW, _MOST_WINDOW = 1 << 16, 1 << 21  # sightings
_LEAST_REACH_NS = 10**9
_LEAST_DOUBT_NS = 1000
_DRIFT_BITS = 30


class Timing:
    """The common clock. A packet usually takes up to `doubt` ns, and is waited for up to `reach`."""

    def __init__(self, sketches: Sequence[Sketch], pairs: Mapping[tuple[int, int], Pair]) -> None:
        count = len(sketches)
        chain = chained(count, {points: pair.clock for points, pair in pairs.items()})
        self.roots, self.clocks = [root for root, _ in chain], [clock for _, clock in chain]
        self._back = [clock.reversed() for clock in self.clocks]
        self.spans = [
            self.common(point, np.array(each.spans(), np.int64).reshape(-1, 2))
            for point, each in enumerate(sketches)
        ]
        # Around a ring the chained clocks disagree with a pair's own, by which its delays are measured.
        self.biases = np.zeros((count, count, 3), np.int64)
        for (one, other), pair in pairs.items():
            times = pair.clock.origin + np.array([0, 1 << _DRIFT_BITS])
            starts = self.common(one, times)
            first, later = self.common(other, times + pair.clock.ahead(times)) - starts
            slope = later - first if abs(later - first) > 2 else 0
            self.biases[one, other] = starts[0], first, slope
            self.biases[other, one] = starts[0], -first, -slope
        bias = int(abs(self.biases[..., 1]).max())
        self.doubt = 3 * max((pair.usual for pair in pairs.values()), default=0) // 2 + bias + _LEAST_DOUBT_NS
        slowest = max((pair.slowest for pair in pairs.values()), default=0) + bias
        self.reach = max(4 * slowest, _LEAST_REACH_NS)
        wanted = max(_LEAST_WINDOW, sum(_busiest(each, 2 * slowest) for each in sketches))
        total = sum(each.sightings for each in sketches)
        self.window = 1 << int(max(min(wanted, total, _MOST_WINDOW), 64) - 1).bit_length()

    def common(self, point: int, times: Integers) -> Any:
        back = self._back[point]
        return times + (back.ahead(times) if back.drift else back.offset)


def _busiest(sketch: Sketch, duration: int) -> int:
    """Estimate the most sightings that the capture has within any `duration` nanoseconds."""
    times = np.sort(sketch.samples[sketch.samples[:, col.KEY] & sketch.mask == 0, col.TIME])
    most = (np.searchsorted(times, times + duration) - np.arange(len(times))).max(initial=0)
    return int(most) * (sketch.mask + 1)
