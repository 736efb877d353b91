"""For each packet, how long its sender's priority had been paused by then."""

from typing import Any

import numpy as np

from ibscope.analysis.performance.constants import ALL_PRIORITIES
from ibscope.analysis.tracking.tables import distinct

QUANTUM_BITS = 512
_MOST_PENDING = 1 << 18  # of one port's pause frames, while no block of packets follows them

Port = tuple[int, int]  # the MAC that sends the pauses, and the priority


class _Clock:
    def __init__(self) -> None:
        self.pending = [np.zeros((1, 3), np.int64)]  # frames, times and quanta, from the last one read on
        self.pending_count = 1
        self._paused = 0  # before that one
        self._lifted = 0

    def read(self, frames: Any, times: Any, last_frame: int, speed: int) -> tuple[Any, Any]:
        pending = np.concatenate(self.pending)
        count = int(np.searchsorted(pending[:, 0], last_frame))
        numbers, starts, quanta = pending[:count].T
        ends = starts + (quanta * (QUANTUM_BITS * 1e9 / speed)).astype(np.int64)
        ends[:-1] = np.clip(starts[1:], starts[:-1], ends[:-1])  # the next frame replaces a pause
        before = self._paused + np.cumsum(ends - starts) - (ends - starts)
        lifted = np.maximum.accumulate(np.where(quanta > 0, ends, self._lifted))
        self.pending, self._paused = [pending[count - 1 :]], int(before[-1])
        self.pending_count = len(self.pending[0])
        self._lifted = int(lifted[-2]) if count > 1 else self._lifted
        latest = np.searchsorted(numbers, frames) - 1
        return before[latest] + np.clip(times - starts[latest], 0, (ends - starts)[latest]), lifted[latest]


class PauseClocks:
    def __init__(self) -> None:
        self._clocks: dict[Port, _Clock] = {}

    def has_room(self, port: Port) -> bool:
        return port not in self._clocks or self._clocks[port].pending_count < _MOST_PENDING

    def add(self, port: Port, pauses: Any) -> None:
        """Take a row of frame, time and quanta for each of a port's next pause frames."""
        if self.has_room(port):
            clock = self._clocks.get(port) or self._clocks.setdefault(port, _Clock())
            clock.pending.append(pauses)
            clock.pending_count += len(pauses)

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
