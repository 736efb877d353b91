"""Watches a pass over a capture for signs that its order or its times are wrong, at almost no cost."""

from collections.abc import Iterable, Iterator

import numpy as np

from ibscope import limits
from ibscope.analysis.calibration.repair import (
    TANGLED,
    TOO_LARGE,
    UNTIMED,
    Calibration,
    Defect,
    runs_backward,
    takes_back_an_ack,
)
from ibscope.analysis.calibration.sightings import sightings_of
from ibscope.analysis.calibration.skew import skew_of
from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds
from ibscope.decode.batch import Batch
from ibscope.wire import numbers as n

# A skew lasts, so a few samples show it: the first packets, some ever further apart, and those around NAKs.
_SAMPLE_PACKETS = 2048
_SAMPLE_SPACING = 32
_SMALLEST_SAMPLE = 256  # from mid-stream, where fewer packets may lack the originals of their repeats
_NAK_SAMPLES = 3
_YEAR_NS = 365 * 86_400 * 10**9


class Watch:
    def __init__(self) -> None:
        self.packets = self.bytes = 0
        self._late = self._first_late = self._untimed = 0
        self._is_skewed = False
        self._earliest, self._latest = np.iinfo(np.int64).max, record.NO_TIME
        self._next_sample, self._nak_samples = 0, _NAK_SAMPLES

    def over(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self.observe(batch)
            yield batch

    def observe(self, batch: Batch) -> None:
        if not len(batch):
            return
        times = np.ascontiguousarray(batch.times)
        if times[0] < max(self._latest, 0) or (times[1:] < times[:-1]).any():
            latest = np.maximum(np.maximum.accumulate(times), self._latest)
            # Where a format needs a time and a packet has none, tools write 0.
            is_timed = (times != record.NO_TIME) & ((times != 0) | (latest < _YEAR_NS))
            is_late = is_timed & (times < latest)
            self._untimed += len(times) - int(is_timed.sum())
            self._late += int(is_late.sum())
            self._first_late = self._first_late or int(batch.numbers[is_late.argmax()] * is_late.any())
        if not (self._late or self._is_skewed) and (not self.packets or len(batch) >= _SMALLEST_SAMPLE):
            self._sample(batch)
        self._earliest, self._latest = min(self._earliest, int(times[0])), max(self._latest, int(times.max()))
        self.packets += len(batch)
        self.bytes += batch.records.place.size

    def _sample(self, batch: Batch) -> None:
        start = None
        if self._nak_samples and batch.may_have_sequence_naks and kinds.AETH in batch.kinds:
            aeths = batch.spans[gather.find(batch.spans, kinds.AETH, 1), : slot.START + 1]
            syndromes = np.frombuffer(batch.data, np.uint8)[aeths[:, slot.START]]
            if len(naks := aeths[syndromes == n.SYNDROME_SEQUENCE, slot.ROW]):
                start, self._nak_samples = max(int(naks[0]) - _SAMPLE_PACKETS // 2, 0), self._nak_samples - 1
        if start is None and self.packets >= self._next_sample:
            start, self._next_sample = 0, _SAMPLE_SPACING * self.packets + 1
        if start is not None:
            sample = batch.take(np.arange(start, min(start + _SAMPLE_PACKETS, len(batch))))
            seen = sightings_of(sample)
            if is_untimed := seen["time"][0] == seen["time"][-1]:
                seen["time"] = sample.numbers
            self._is_skewed = any(skew_of(seen, 1)) or (
                is_untimed and (runs_backward(seen) or takes_back_an_ack(seen))
            )

    @property
    def _lacks_times(self) -> bool:
        return self.packets > 1 and bool(self._untimed or (self._earliest == self._latest and not self._late))

    @property
    def needs_repair(self) -> bool:
        """Whether the capture seems out of order, and is one that can be repaired."""
        is_small = self.packets <= limits.REORDERED_PACKETS and self.bytes <= limits.REORDERED_BYTES
        return bool(self._late or self._is_skewed) and is_small and not self._lacks_times

    def unrepaired(self) -> Calibration:
        """Return the defects of the capture as it was read."""
        if self._lacks_times:
            found = [UNTIMED, TANGLED] if self._is_skewed else [UNTIMED]
            return Calibration([Defect(kind, self._untimed or self.packets) for kind in found])
        if self._late or self._is_skewed:
            return Calibration([Defect(TOO_LARGE, self._late or self.packets, self._first_late)])
        return Calibration()
