"""For each packet, how long its sender's priority had been paused by then."""

from typing import Any

import numpy as np

from ibscope.analysis.tracking.tables import distinct

ALL_PRIORITIES = 8  # as a priority: a global pause
QUANTUM_BITS = 512
_MOST_PENDING = 1 << 18  # of one port's pause frames, while no block of packets follows them

Port = tuple[int, int]  # the MAC that sends the pauses, and the priority


class _Clock:
    def __init__(self) -> None:
        self.pending = np.zeros((3, 1), np.int64)  # frames, times and quanta, from the last one read on
        self._paused = 0  # before that one
        self._lifted = 0

    def read(self, frames: Any, times: Any, last_frame: int, speed: int) -> tuple[Any, Any]:
        count = int(np.searchsorted(self.pending[0], last_frame))
        numbers, starts, quanta = self.pending[:, :count]
        ends = starts + (quanta * (QUANTUM_BITS * 1e9 / speed)).astype(np.int64)
        ends[:-1] = np.clip(starts[1:], starts[:-1], ends[:-1])  # the next frame replaces a pause
        before = self._paused + np.cumsum(ends - starts) - (ends - starts)
        lifted = np.maximum.accumulate(np.where(quanta > 0, ends, self._lifted))
        self.pending, self._paused = self.pending[:, count - 1 :], int(before[-1])
        self._lifted = int(lifted[-2]) if count > 1 else self._lifted
        latest = np.searchsorted(numbers, frames) - 1
        return before[latest] + np.clip(times - starts[latest], 0, (ends - starts)[latest]), lifted[latest]


class PauseClocks:
    def __init__(self) -> None:
        self._clocks: dict[Port, _Clock] = {}

    def add(self, port: Port, frames: Any, times: Any, quanta: Any) -> None:
        clock = self._clocks.setdefault(port, _Clock())
        if clock.pending.shape[1] < _MOST_PENDING:
            clock.pending = np.column_stack([clock.pending, np.stack([frames, times, quanta])])

    @property
    def ports(self) -> list[Port]:
        return list(self._clocks)

    def holders(self, serials: Any, directions: Any, markings: Any) -> Any:
        """For each of these directions, the index in `ports` of the one whose pauses it must obey, or -1.

        A host or router pauses what is sent to its MAC. A bridge pauses from a MAC that no packet has.
        """
        sources, destinations = directions["source_mac"], directions["destination_mac"]
        marking, targets = markings[serials], destinations[serials]
        by_dscp, by_pcp = marking >> 5 & 7, (marking >> 8).astype(np.int64) - 1
        known = set(distinct(np.concatenate([sources[1:], destinations[1:]])).tolist())
        holders = np.full(len(serials), -1)
        for index, (mac, priority) in sorted(enumerate(self._clocks), key=lambda each: each[1][0] in known):
            is_paused = (by_dscp == priority) | (by_pcp == priority) | (priority == ALL_PRIORITIES)
            is_toward = np.where(targets, targets == mac, sources[serials] != mac)  # cooked: no destination
            holders[is_paused & (is_toward | (mac not in known))] = index
        return holders

    def read(self, steps: Any, directions: Any, markings: Any, speed: int) -> Any:
        """Two rows, or None without pauses: the time paused so far, and when the latest pause is lifted."""
        if not self._clocks:
            return None
        serials = np.flatnonzero(np.bincount(steps["direction"]))
        by_direction = np.full(len(directions), -1)
        by_direction[serials] = self.holders(serials, directions, markings)
        holders, readings = by_direction[steps["direction"]], np.zeros((2, len(steps)), np.int64)
        frames, times = steps["frame"], steps["time"]
        for index, clock in enumerate(self._clocks.values()):
            rows = np.flatnonzero(holders == index)
            readings[0, rows], readings[1, rows] = clock.read(frames[rows], times[rows], frames[-1], speed)
        return readings
