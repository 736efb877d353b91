"""When a sender may send: its rate, CNPs and pauses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cython

from ibscope.traffic.endpoints import NEVER

if not cython.compiled:
    from ibscope.native import i64

_SLOWEST = 64
_RECOVERY_NS = 300_000


class Pause(NamedTuple):
    """A series of pause frames that arrive at even intervals."""

    first: int
    interval: int
    frames: int
    length: int

    def end_at(self, time: int) -> int:
        """Return when the pause in force at `time` ends, or `time` if none is."""
        if time < self.first:
            return time
        latest = self.frames - 1
        if self.length < self.interval:
            latest = min(latest, (time - self.first) // self.interval)
        return max(time, self.first + latest * self.interval + self.length)


class Pacer:
    """Spaces a sender's frames at its rate. It counts picoseconds, so that rounding does not add up."""

    def __init__(self, byte_ps: int, pauses: Sequence[Pause] = ()) -> None:
        self.byte_ps = byte_ps
        self._pauses = tuple(pauses)
        self._free_ps = self._free_time = 0
        self._slowdown = 1
        self._slowed_at = 0

    def unpaused(self, time: i64) -> i64:
        while self._pauses and (later := max([pause.end_at(time) for pause in self._pauses])) > time:
            time = min(later, NEVER)
            if time == NEVER:
                break
        return time

    def earliest(self, wanted: i64) -> i64:
        return self.unpaused(max(wanted, self._free_time))

    def charge(self, size: int, now: int) -> None:
        if self._slowdown > 1 and now - self._slowed_at > _RECOVERY_NS:
            self._slowdown, self._slowed_at = self._slowdown // 2, now
        self._free_ps = max(self._free_ps, 1000 * now) + size * self.byte_ps * self._slowdown
        self._free_time = min(self._free_ps // 1000, NEVER)

    def refund(self, now: int) -> None:
        """Cancel the time charged for frames that will not be sent after all."""
        self._free_ps = min(self._free_ps, 1000 * now)
        self._free_time = min(self._free_time, now)

    def slow_down(self, now: int) -> None:
        self._slowdown, self._slowed_at = min(2 * self._slowdown, _SLOWEST), now
