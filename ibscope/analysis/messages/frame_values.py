"""The fields `repeat` and `message.latency`, which a pass works out and keeps for the frames with them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope.analysis.arrays import Integers, RecordTable
from ibscope.analysis.calibration.repair import Calibration
from ibscope.analysis.diagnosis.damage import bad_crcs
from ibscope.analysis.messages.stream import messages_in
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.tracker import Tracker
from ibscope.capture.constants import NO_TIME
from ibscope.decode import constants as slot
from ibscope.decode.batch import Batch

ABSENT = -1


class FrameValues(NamedTuple):
    frames: Integers  # the file's numbers, in order; the first is 0, and has no value
    values: Integers

    def at(self, numbers: Integers) -> NDArray[np.int64]:
        nearest = np.searchsorted(self.frames, numbers, "right") - 1
        return np.asarray(self.values[nearest * (self.frames[nearest] == numbers)])


def _by_frame(pairs: list[Integers], calibration: Calibration) -> FrameValues:
    """Each array has a row of frames in the wire's order, and one of values. A frame's last value counts."""
    frames, values = np.concatenate([np.array([[0], [ABSENT]]), *pairs], axis=1)
    if calibration.rows is not None:
        frames[1:] = calibration.rows[frames[1:] - 1] + 1
    order = np.argsort(frames, kind="stable")
    return FrameValues(frames[order], values[order])


def repeats(batches: Iterable[Batch], calibration: Calibration) -> FrameValues:
    pairs: list[Integers] = []

    def note(frames: Integers) -> None:
        pairs.append(np.stack([frames, np.ones_like(frames)]).astype(np.int64))

    def on_block(steps: RecordTable, _: object) -> None:
        note(steps["frame"][steps["flags"] & state.IS_REPEAT != 0])

    tracker = Tracker(on_block)
    for batch in batches:
        tracker.track(batch, damage=bad_crcs(batch))
        note(batch.numbers[batch.facts[:, slot.TCP_NOTE] & slot.REPEATED != 0])
    tracker.finish()
    return _by_frame(pairs, calibration)


def latencies(batches: Iterable[Batch], calibration: Calibration) -> FrameValues:
    """The batches need the `flow` field. Of several messages that begin in a frame, the slowest counts."""

    def timed() -> Iterator[Integers]:
        for found in messages_in(batches):
            messages = (each.message for each in found if each.message.time != NO_TIME)
            pairs = [(each.frame, each.latency_ns) for each in messages if each.latency_ns is not None]
            yield np.array(pairs, np.int64).reshape(-1, 2).T

    pairs = np.concatenate(list(timed()), axis=1)
    return _by_frame([pairs[:, np.argsort(pairs[1])]], calibration)
