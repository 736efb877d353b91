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
_MATERIAL_SHARE = 0.1  # of the packets
_JITTER_NS = 100_000  # how far the stamps of a sniffer's processors may lag one another

# Kinds of defect
FILE_ORDER, CLOCK_STEP, JITTER, SKEW = "file order", "clock step", "jitter", "skew"
# These are not repaired.
TANGLED, TOO_LARGE, UNTIMED, HIDDEN_WAIT = "tangled", "too large", "untimed", "hidden wait"
HOSTS_APART = "hosts apart"  # A skew is repaired for each pair of hosts, and so not between the pairs.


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

    def material(self, packets: int) -> set[str]:
        """Return the kinds of defect that touch enough of so many packets to cast doubt on them all."""
        return {
            each.kind
            for each in self.defects
            if each.kind == TANGLED or each.packets >= max(_MATERIAL_SHARE * packets, 2)
        }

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


def _before_longest_gap(times: Integers, by_time: Integers) -> int:
    return int(np.diff(times[by_time]).argmax()) + 1


def _parts_an_exchange(seen: RecordTable, backs: Integers, by_time: Integers, tick_ns: int) -> bool:
    """Whether time goes back once, and far, between a request and its answer, and no skew explains that."""
    request, answer = seen[backs[0] - 1], seen[backs[0]]
    return bool(
        len(backs) == 1
        and request["roles"] & role.ASKS
        and answer["roles"] & role.ANSWERS
        and (request["lane"], request["asks"]) == (-answer["lane"], answer["answers"])
        and request["time"] - answer["time"] > _JITTER_NS
        and not skew_of(seen[by_time], tick_ns).delays
    )


def _true_times(seen: RecordTable, tick_ns: int) -> tuple[Integers, list[Defect]]:
    """Return times that put each lane in order, and the clock's defects that this took."""
    times, rows = seen["time"].copy(), np.arange(len(seen))
    backs = np.flatnonzero(times[1:] < times[:-1]) + 1
    if not len(backs):
        return times, []
    before, after = _successions(seen, rows, "lane")
    is_back = times[after] < times[before]
    after, first = after[is_back], int(backs[0]) + 1
    by_time = np.argsort(times, kind="stable")
    as_filed, as_stamped = _roughness(seen, rows), _roughness(seen, by_time)
    as_sorted = min(as_stamped, _roughness(seen, np.roll(by_time, -_before_longest_gap(times, by_time))))
    size = int((times[backs - 1] - times[backs]).max())
    is_parted = _parts_an_exchange(seen, backs, by_time, tick_ns)
    if as_sorted < as_filed or not (len(after) or is_parted):
        return times, []
    # After a step, each lane goes on from where it was. After a batch, another lane catches up.
    are_steps = len(backs) <= _MOST_STEPS and np.isin(backs, after).all() and as_sorted > as_filed
    returns = (np.abs(np.diff(times) - size) < size // 10).any() and as_sorted == as_filed
    if (len(backs) == 1 and not returns) or are_steps or is_parted:
        step = Defect(CLOCK_STEP, len(times) - first + 1, first, size)
        return _without_steps(times, backs, tick_ns), [step]
    if size <= _JITTER_NS and as_stamped > as_filed:
        steady = np.maximum.accumulate(times)
        return steady, [Defect(JITTER, int((steady != times).sum()), first, size)]
    return times, []


def _step_in_sorted(seen: RecordTable, tick_ns: int) -> list[Defect]:
    """Close a clock step in a file that is also out of order. Sorting leaves it as the longest gap."""
    times = seen["time"]
    rows = np.argsort(times, kind="stable")
    gaps, span = np.diff(times[rows]), int(times[rows[-1]] - times[rows[0]])
    count = _before_longest_gap(times, rows)
    is_after = times <= times[rows[count - 1]]
    first = int(is_after.argmax()) + 1
    as_sorted, as_stepped = _roughness(seen, rows), _roughness(seen, np.roll(rows, -count))
    if as_stepped < as_sorted and 4 * gaps.max() > span:
        times += is_after * (span + tick_ns)
        return [Defect(CLOCK_STEP, count, first, span)]
    is_in_doubt = (
        as_stepped == as_sorted and 2 * gaps.max() > span > _JITTER_NS and not is_after[:count].all()
    )
    return [Defect(TANGLED, len(seen), first)] if is_in_doubt else []


def runs_backward(seen: RecordTable) -> bool:
    """Whether most streams end below the sequence number at which they began."""
    before, after = _successions(seen, np.flatnonzero(seen["roles"] & role.NUMBERED), "stream")
    jumps = (seen["sequence"][after] - seen["sequence"][before]).view(np.int32)
    progress = np.bincount(np.unique(seen["stream"][after], return_inverse=True)[1], jumps)
    return bool(np.count_nonzero(progress < 0) > np.count_nonzero(progress > 0))


def takes_back_an_ack(seen: RecordTable) -> bool:
    """Whether a NAK names a PSN that was acknowledged before it, which no responder does."""
    before, after = _successions(seen, np.flatnonzero(seen["roles"] & role.NUMBERED), "stream")
    is_back = (seen["sequence"][after] - seen["sequence"][before]).view(np.int32) < 0
    is_nak, is_ack = seen["roles"][after] & role.SEQUENCE_NAK != 0, seen["roles"][before] & role.ANSWERS != 0
    return bool((is_back & is_nak & is_ack).any())


def _hidden_wait(seen: RecordTable, rows: Integers, step: Defect) -> list[Defect]:
    """Return the wait across a step, which matters to the whole capture if a retry ends it.

    Such a retry is moved as far on as the longest other wait, so that it does not pass for a mirror's copy.
    """
    times = seen["time"][rows]
    at = len(rows) - step.packets
    earlier, packet = seen[rows[:at]], seen[rows[at]]
    is_asking = (earlier["lane"] == -packet["lane"]) & (earlier["asks"] == packet["answers"])
    askers = earlier["stream"][is_asking & (earlier["roles"] & role.ASKS != 0)]
    if packet["roles"] & role.ANSWERS and len(askers) > len(set(askers.tolist())):
        return [Defect(HIDDEN_WAIT, len(rows), step.frame)]  # It may answer the retry or the original.
    is_same = (earlier["stream"] == packet["stream"]) & (earlier["sequence"] == packet["sequence"])
    if not (packet["roles"] & role.ASKS and (is_same & (earlier["roles"] & role.ASKS != 0)).any()):
        return [Defect(HIDDEN_WAIT, 1, step.frame)]
    seen["time"][rows[at:]] += np.diff(times).max()
    return [Defect(HIDDEN_WAIT, len(rows), step.frame)]


def calibrated(seen: RecordTable, tick_ns: int) -> Calibration:
    """Return the repair for these sightings of a whole file, whose times are changed in place."""
    stamped = seen["time"].copy()
    seen["time"], defects = _true_times(seen, tick_ns)
    if (np.diff(seen["time"]) < 0).any():
        defects += _step_in_sorted(seen, tick_ns)
    rows = np.argsort(seen["time"], kind="stable")
    if defects and defects[0].kind == CLOCK_STEP:
        defects += _hidden_wait(seen, rows, defects[0])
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
        is_request = seen["roles"] & (role.ASKS | role.TCP | role.MANAGES) == role.ASKS
        if len(np.unique(np.abs(seen["lane"][is_request]))) > 1:
            defects.append(Defect(HOSTS_APART, len(seen)))
    if skew.contradicted or (len(late) and runs_backward(seen[rows])):
        is_tangled = np.isin(np.abs(seen["lane"]), np.abs(skew.contradicted)) | (not skew.contradicted)
        defects.append(Defect(TANGLED, int(is_tangled.sum()), int(is_tangled.argmax()) + 1))
    is_unchanged = not len(late) and (stamped == seen["time"]).all()
    return Calibration(defects) if is_unchanged else Calibration(defects, rows, seen["time"][rows])
