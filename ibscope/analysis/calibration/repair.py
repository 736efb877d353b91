"""Works out the order and the times that a capture's packets had on the wire.

Where times go backward, either the file's order is wrong or its clock is. The sequence numbers decide:
the explanation under which they run most smoothly is taken.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ibscope.analysis.arrays import Integers, RecordTable
from ibscope.analysis.calibration import sightings as role
from ibscope.analysis.calibration.skew import skew_of
from ibscope.decode.batch import Batch

_MOST_STEPS = 4
_JITTER_NS = 100_000  # how far the stamps of a sniffer's processors may lag one another

# Kinds of defect
FILE_ORDER, CLOCK_STEP, JITTER, SKEW = "file order", "clock step", "jitter", "skew"
TANGLED, TOO_LARGE, UNTIMED = "tangled", "too large", "untimed"  # These are not repaired.


class Defect(NamedTuple):
    kind: str
    packets: int
    frame: int = 0  # where it first shows, or 0
    size_ns: int = 0


@dataclass(frozen=True)
class Calibration:
    """What was wrong with a capture's order and times, and the repair if there is one.

    The analysis of a repaired capture numbers its packets by their places on the wire, from 1.
    """

    defects: list[Defect] = field(default_factory=list)
    rows: Integers | None = None  # for each place, the packet's row in the file
    times: Integers | None = None  # for each place

    def frame(self, place: int) -> int:
        """Return the file's number for the packet at this place."""
        return (
            int(self.rows[place - 1]) + 1 if self.rows is not None and 0 < place <= len(self.rows) else place
        )

    def place(self, frame: int) -> int:
        return frame if self.rows is None else int((self.rows == frame - 1).argmax()) + 1

    def renumbered(self, batch: Batch) -> Batch:
        """Return a repaired batch with the file's frame numbers, which need not ascend."""
        if self.rows is None:
            return batch
        return replace(batch, numbers=self.rows[batch.numbers - 1].astype(np.int64) + 1, _cache={})


def _successions(seen: RecordTable, order: Integers, key: str) -> tuple[Integers, Integers]:
    """Return the pairs of rows that follow one another in this order, among those that share a key."""
    order = order[np.argsort(seen[key][order], kind="stable")]
    is_same = seen[key][order[1:]] == seen[key][order[:-1]]
    return order[:-1][is_same], order[1:][is_same]


def _roughness(seen: RecordTable, order: Integers) -> int:
    """Return how much the streams' sequence numbers jump about in this order."""
    before, after = _successions(seen, order[seen["roles"][order] & role.NUMBERED != 0], "stream")
    jumps = (seen["sequence"][after] - seen["sequence"][before]).view(np.int32)
    return int(np.abs(jumps.astype(np.int64)).sum())


def _without_steps(times: Integers, backs: Integers, tick_ns: int) -> Integers:
    """Return the times with the packet after each step put just behind the one before it."""
    added = np.zeros(len(times), np.int64)
    added[backs] = times[backs - 1] - times[backs] + tick_ns
    return times + np.cumsum(added)


def _after_step(seen: RecordTable, before: Integers, after: Integers) -> Integers | None:
    """Return which packets follow a clock step in a file of batches, if each lane shows it once at most."""
    lanes, index = np.unique(seen["lane"], return_inverse=True)
    if len(np.unique(index[after])) < len(after):
        return None
    steps = np.full(len(lanes), -1)
    steps[index[after]] = after
    times = seen["time"]
    last_before, first_after = times[before].max(), times[after].min()
    is_shown = steps[index] >= 0
    is_after: Integers = np.where(
        is_shown, np.arange(len(seen)) >= steps[index], times < (first_after + last_before) // 2
    )
    overlaps = times[is_after].max() >= times[~is_after].min()
    return None if overlaps and not is_shown.all() else is_after


def _true_times(seen: RecordTable, tick_ns: int) -> tuple[Integers, list[Defect]]:
    """Return times that put each lane in order, and the clock's defects that this took."""
    times, rows = seen["time"].copy(), np.arange(len(seen))
    backs = np.flatnonzero(times[1:] < times[:-1]) + 1
    if not len(backs):
        return times, []
    before, after = _successions(seen, rows, "lane")
    is_back = times[after] < times[before]
    before, after, first = before[is_back], after[is_back], int(backs[0]) + 1
    by_time = np.argsort(times, kind="stable")
    as_filed, as_stamped = _roughness(seen, rows), _roughness(seen, by_time)
    if as_stamped < as_filed or not len(after):
        return times, []
    size = int((times[backs - 1] - times[backs]).max())
    if len(backs) == 1 or (len(backs) <= _MOST_STEPS and np.isin(backs, after).all()):
        step = Defect(CLOCK_STEP, len(times) - first + 1, first, size)
        return _without_steps(times, backs, tick_ns), [step]
    if size <= _JITTER_NS and as_stamped > as_filed:
        steady = np.maximum.accumulate(times)
        return steady, [Defect(JITTER, int((steady != times).sum()), first, size)]
    before, after = (each[seen["lane"][after] != 0] for each in (before, after))
    earlier, later = _successions(seen, rows, "stream")
    if as_stamped == as_filed and (times[later] >= times[earlier]).all():
        return times, []  # A lane's QPs were in different queues.
    if len(after) and (is_after := _after_step(seen, before, after)) is not None:
        size = int(times[~is_after].max() - times[is_after].min())
        step = Defect(CLOCK_STEP, int(is_after.sum()), int(after.min()) + 1, size)
        return times + is_after * (size + tick_ns), [step]
    return times, [Defect(TANGLED, len(times), first)]


def _has_gap_and_return(seen: RecordTable) -> bool:
    """Whether sorting by time left a stream that ends far below where it began, as a hidden step does."""
    rows = np.flatnonzero(seen["roles"] & role.NUMBERED)
    before, after = _successions(seen, rows, "stream")
    jumps = (seen["sequence"][after] - seen["sequence"][before]).view(np.int32)
    _, index = np.unique(seen["stream"][after], return_inverse=True)
    return bool((np.bincount(index, jumps) < 0).any())


def calibrated(seen: RecordTable, tick_ns: int) -> Calibration:
    """Return the repair for these sightings of a whole file, whose times are changed in place."""
    stamped = seen["time"].copy()
    seen["time"], defects = _true_times(seen, tick_ns)
    if any(each.kind == TANGLED for each in defects):
        return Calibration(defects)
    rows = np.argsort(seen["time"], kind="stable")
    if len(late := np.flatnonzero(seen["time"] < np.maximum.accumulate(seen["time"]))):
        lag = int((np.maximum.accumulate(seen["time"]) - seen["time"]).max())
        defects.append(Defect(FILE_ORDER, len(late), int(late[0]) + 1, lag))
    skew = skew_of(seen[rows], tick_ns)
    if skew.delays:
        lanes, delays = np.array(sorted(skew.delays.items())).T
        index = np.minimum(np.searchsorted(lanes, seen["lane"]), len(lanes) - 1)
        is_early = lanes[index] == seen["lane"]
        seen["time"] += delays[index] * is_early
        defects.append(Defect(SKEW, int(is_early.sum()), int(is_early.argmax()) + 1, int(delays.max())))
        rows = np.argsort(seen["time"], kind="stable")
    if skew.contradicted or (len(late) and _has_gap_and_return(seen[rows])):
        is_tangled = np.isin(np.abs(seen["lane"]), np.abs(skew.contradicted)) | (not skew.contradicted)
        defects.append(Defect(TANGLED, int(is_tangled.sum()), int(is_tangled.argmax()) + 1))
    is_unchanged = not len(late) and (stamped == seen["time"]).all()
    return Calibration(defects) if is_unchanged else Calibration(defects, rows, seen["time"][rows])
