"""The second in which each frame was captured, so that a finding can be matched with a log."""

from bisect import bisect_right

import numpy as np

from ibscope.decode.batch import Batch

_SECOND = 1_000_000_000
_FIRST_REAL_SECOND = 365 * 86_400  # a clock that shows 1970 counts from some other moment
_MOST_ENTRIES = 200_000


class Timetable:
    """Keeps the first frame of each second. Frames past the limit on entries have no time."""

    def __init__(self) -> None:
        self._entries: list[tuple[int, int]] = []
        self._next_frame = 0

    def observe(self, batch: Batch) -> None:
        numbers, times = batch.numbers, batch.times
        first, last, second = int(numbers[0]), int(numbers[-1]), int(times[0]) // _SECOND
        if len(self._entries) >= _MOST_ENTRIES:
            if self._entries[-1][1]:
                self._entries.append((first, 0))
        elif last - first == len(batch) - 1 and second == times[-1] // _SECOND:
            if first != self._next_frame or second != self._entries[-1][1]:
                self._entries.append((first, second))
        else:
            order = np.argsort(numbers, kind="stable")
            numbers, seconds = numbers[order], times[order] // _SECOND
            starts = np.append(True, (np.diff(seconds) != 0) | (np.diff(numbers) > len(batch)))
            self._entries += zip(numbers[starts].tolist(), seconds[starts].tolist(), strict=True)
        self._next_frame = last + 1

    def seconds_of(self, frames: list[int]) -> list[int | None]:
        """Each frame's Unix time in whole seconds. It is None for frame 0, and if the capture has no date."""
        entries = sorted(self._entries)
        places = (bisect_right(entries, frame, key=lambda entry: entry[0]) for frame in frames)
        seconds = (entries[place - 1][1] if place else 0 for place in places)
        return [second if second >= _FIRST_REAL_SECOND else None for second in seconds]
