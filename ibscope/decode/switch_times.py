"""Times mirrored packets by the switch's own clock, which the queue to the collector does not disturb.

A switch's clock has an epoch of its own and wraps. So its first packet keeps the collector's time, and each
later one follows by the step in the stamps, with as many wraps as bring it closest to the collector's step.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds
from ibscope.decode.batch import Batch, Indexes

_SECOND = 1_000_000_000
_MOST_CLOCKS = 4096
_STAMPED = frozenset((kinds.ARISTA, kinds.ERSPAN_3))
# By ERSPAN's granularity: a tick in nanoseconds, and the periods after which the stamp may wrap.
# Its tick of 100 µs is coarser than any collector's, and the fourth is the user's own.
_ERSPAN_CLOCKS = {1: (100, (100 << 32,)), 2: (1, (1 << 32, _SECOND))}

Times = NDArray[np.int64]


class _Reading(NamedTuple):
    stamp: int
    collected: int
    time: int


def _clocks(batch: Batch) -> Iterator[tuple[tuple[int, int], Indexes, Times, tuple[int, ...]]]:
    """Yields each clock's key, the rows that it stamped, the stamps in nanoseconds, and its periods."""

    def read(starts: Indexes, byte: int, size: int) -> Times:
        return gather.numbers(batch.data, starts, 8 * byte, 8 * size).astype(np.int64)

    spans = batch.spans
    sizes = spans[:, slot.STOP] - spans[:, slot.START]
    is_arista = spans[:, slot.KIND] == kinds.ARISTA
    for form, size in ((1, 14), (2, 12)):
        found = spans[is_arista & (sizes == size)]
        found = found[read(found[:, slot.START], 3, 1) >> 4 == form]
        starts = found[:, slot.START]
        stamps = read(starts, size - 8, 2) * _SECOND + read(starts, size - 6, 4)
        yield (0, form), found[:, slot.ROW], stamps, (_SECOND << 16,)
    indexes = np.flatnonzero((spans[:, slot.KIND] == kinds.ERSPAN_3) & (sizes >= 12))
    starts, outer = spans[indexes, slot.START], spans[indexes - 2]
    sources = read(outer[:, slot.START] + 8 * (outer[:, slot.KIND] == kinds.IPV6), 12, 4)
    sources[outer[:, slot.KIND] == kinds.IPV6_EXTENSION] = 0
    keys, stamps = sources << 2 | read(starts, 11, 1) >> 1 & 3, read(starts, 4, 4)
    for key in np.unique(keys)[:_MOST_CLOCKS].tolist():
        if key & 3 in _ERSPAN_CLOCKS:
            (tick, periods), chosen = _ERSPAN_CLOCKS[key & 3], keys == key
            yield (1, key), spans[indexes[chosen], slot.ROW], stamps[chosen] * tick, periods


class SwitchTimes:
    """Takes a capture's batches in order."""

    def __init__(self) -> None:
        self._last: dict[tuple[int, int], _Reading] = {}

    def apply(self, batch: Batch) -> Batch:
        if batch.kinds.isdisjoint(_STAMPED):
            return batch
        table = batch.records.table.copy()
        for key, rows, stamps, periods in _clocks(batch):
            if len(rows) and (key in self._last or len(self._last) < _MOST_CLOCKS):
                table[rows, record.TIME] = self._times(key, stamps, batch.times[rows], periods)
        return replace(batch, records=replace(batch.records, table=table), _cache={})

    def _times(
        self, key: tuple[int, int], stamps: Times, collected: Times, periods: tuple[int, ...]
    ) -> Times:
        last = self._last.get(key) or _Reading(int(stamps[0]), int(collected[0]), int(collected[0]))
        steps, expected = np.diff(stamps, prepend=last.stamp), np.diff(collected, prepend=last.collected)
        if steps.any():  # a switch that does not stamp leaves the field constant
            errors = np.array([(steps - expected + each // 2) % each - each // 2 for each in periods])
            error = errors[np.abs(errors).argmin(axis=0), np.arange(len(steps))]
            expected += np.where(np.abs(error) < _SECOND, error, 0)  # no queue is longer: the clock was set
        times: Times = np.maximum(last.time + np.cumsum(expected), 0)
        self._last[key] = _Reading(int(stamps[-1]), int(collected[-1]), int(times[-1]))
        return times
