"""A small summary of a capture's sightings, from which rotation, clocks and order are worked out."""

from collections.abc import Sequence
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
        self.times: Sequence[tuple[int, int]] = ()  # each file's first and last
        self.pause = _SHORT_PAUSE_NS  # the longest between two packets of one chunk
        self.samples: Integers = np.zeros((0, col.WIDTH), np.int64)
        self.directions: Integers = np.zeros((0, col.SEEN_WIDTH), np.int64)
        self._sighter = Sighter()
        self._parts: list[Integers] = [self.samples]
        self._room = self._most = most_samples

    def add(self, batch: Batch, serials: Integers) -> Any:
        """Sample a batch, and return all its sightings."""
        sightings = self._sighter.sight(batch, serials)
        self.packets, self.sightings = self.packets + len(batch), self.sightings + len(sightings)
        self.link = int(batch.records.table[0, record.LINK])
        self.pause = max(self.pause, int(np.diff(batch.times).max(initial=0)))
        self._parts.append(self._sampled(sightings))
        self._room -= len(self._parts[-1])
        if self._room < 0:
            self.mask = min(2 * self.mask + 1, (1 << 40) - 1)
            self._parts = [self._sampled(np.concatenate(self._parts))]
            self._room = self._most // 2
        return sightings

    def _sampled(self, rows: Integers) -> Integers:
        return np.asarray(rows[(rows[:, col.KEY] & self.mask == 0) | (rows[:, col.ABOUT] & col.OPENING != 0)])

    def finish(self, times: Sequence[tuple[int, int]]) -> None:
        self.times, self.samples, self._parts = times, np.concatenate(self._parts), []
        used = np.flatnonzero(self._sighter.directions[:, col.PACKETS])
        self.directions = self._sighter.directions[: used.max(initial=0) + 1]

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
