"""When each frame is due."""

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as slot
from ibscope.traffic.sending.pace import Pace

_JITTER_NS = 1_000_000
_NEVER = float(1 << 61)


class Schedule:
    """Says when frames are due. Times count from the first frame, so that lateness does not add up."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._packets = 0
        self._bytes = 0
        self._last_time = slot.NO_TIME
        self._elapsed = 0.0

    def due(self, table: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return when each frame of a non-empty table is due, in nanoseconds from the start."""
        pace = self._pace
        if pace.topspeed:
            return np.zeros(len(table), np.int64)
        if pace.pps:
            due = np.arange(self._packets, self._packets + len(table)) * (1e9 / pace.pps)
            self._packets += len(table)
        elif pace.bits_per_second:
            sizes = table[:, slot.CAPTURED]
            ends = np.cumsum(sizes) + self._bytes
            due = (ends - sizes) * (8e9 / pace.bits_per_second)
            self._bytes = int(ends[-1])
        else:
            due = self._elapsed + np.cumsum(self._gaps(table[:, slot.TIME]))
            self._elapsed = float(due[-1])
        return np.asarray(np.minimum(due, _NEVER), np.int64)

    def _gaps(self, times: NDArray[np.int64]) -> NDArray[np.float64]:
        gaps = np.zeros(len(times))
        timed = times != slot.NO_TIME
        known = times[timed]
        if len(known):
            first = known[0] if self._last_time == slot.NO_TIME else self._last_time
            gaps[timed] = np.diff(known, prepend=first)
            self._last_time = int(known[-1])
        # A small step back is two queues' frames out of order, and the next step undoes it. After a
        # large one, as where two captures were joined, time goes on from the new value.
        gaps[gaps < -_JITTER_NS] = 0
        gaps /= self._pace.multiplier
        longest = self._pace.longest_gap_ns
        return gaps if longest is None else np.minimum(gaps, longest)
