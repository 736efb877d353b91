"""A small summary of a capture's sightings, from which rotation, clocks and order are worked out."""

from typing import Any

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.joining import constants as col
from ibscope.analysis.joining.sightings import Sighter
from ibscope.capture import constants as record
from ibscope.decode.batch import Batch

_SHORT_PAUSE_NS = 1_000_000


class Sketch:
    """A sample of a capture's sightings, chosen by key so that every point chooses the same packets."""

    def __init__(self, most_samples: int) -> None:
        self.packets = self.sightings = self.link = 0
        self.mask = 0  # the bits that are clear in a sampled key
        self._times: dict[int, tuple[int, int]] = {}  # each file's earliest and latest
        self.pause = _SHORT_PAUSE_NS  # the longest between two packets of one chunk
        self.samples: Integers = np.zeros((0, col.WIDTH), np.int64)
        self.directions: Integers = np.zeros((0, col.SEEN_WIDTH), np.int64)
        self._sighter = Sighter()
        self._parts: list[Integers] = [self.samples]
        self._room = self._most = most_samples

    def add(self, batch: Batch, serials: Integers, files: Integers) -> Any:
        """Sample a batch, and return all its sightings. `files` has each frame's file in the series."""
        sightings = self._sighter.sight(batch, serials)
        self.packets, self.sightings = self.packets + len(batch), self.sightings + len(sightings)
        self.link = int(batch.records.table[0, record.LINK])
        for file in range(int(files.min()), int(files.max()) + 1):
            self._note_times(file, batch.times[(files == file) & (batch.times != record.NO_TIME)])
        self._parts.append(self._sampled(sightings))
        self._room -= len(self._parts[-1])
        if self._room < 0:
            self.mask = min(2 * self.mask + 1, (1 << 40) - 1)
            self._parts = [self._sampled(np.concatenate(self._parts))]
            self._room = self._most // 2
        return sightings

    def _note_times(self, file: int, times: Integers) -> None:
        if len(times):
            earliest, latest = self._times.get(file, (int(times[0]), int(times[0])))
            self._times[file] = min(earliest, int(times.min())), max(latest, int(times.max()))
            self.pause = max(self.pause, int(np.diff(times).max(initial=0)))

    def _sampled(self, rows: Integers) -> Integers:
        return np.asarray(rows[(rows[:, col.KEY] & self.mask == 0) | (rows[:, col.ABOUT] & col.OPENING != 0)])

    def finish(self, has_times: bool) -> None:
        """Without times it keeps no sample, so that no packet is matched with another point's."""
        self.samples, self._parts = np.concatenate(self._parts if has_times else [self.samples]), []
        self.sightings *= has_times
        used = np.flatnonzero(self._sighter.directions[:, col.PACKETS])
        self.directions = self._sighter.directions[: used.max(initial=0) + 1]

    @property
    def times(self) -> list[tuple[int, int]]:
        """Each file's earliest and latest time, in order."""
        return sorted(self._times.values())

    @property
    def used(self) -> Integers:
        """The numbers of the directions that have packets."""
        return np.flatnonzero(self.directions[:, col.PACKETS])

    def spans(self) -> list[list[int]]:
        """Return the spans of time in which it captured. A file missing from a series leaves a hole."""
        spans: list[list[int]] = []
        for first, last in self.times:
            if spans and first - spans[-1][1] <= self.pause:
                spans[-1][1] = last
            else:
                spans.append([first, last])
        return spans
