"""Measures how far the clocks of two directions disagree, from effects stamped before their causes."""

from typing import NamedTuple

import numpy as np

from ibscope.analysis.arrays import Integers, RecordTable
from ibscope.analysis.calibration import sightings as role
from ibscope.analysis.calibration.sightings import mixed
from ibscope.decode.batch import Mask
from ibscope.wire.psn import PSN_COUNT

# A sniffer's drops make the odd answer look early, so a skew must show in most of them.
_EARLY_SHARE = 0.5
_EARLY_SHARE_IN_LOCKSTEP = 0.9  # where QPs use the same PSNs, and an answer may be to another's request
# One early ACK proves nothing. A MAD's transaction ID, or a NAK with its neighbours, is enough alone.
_LEAST_EVIDENCE = 2


class Skew(NamedTuple):
    delays: dict[int, int]  # by lane, the nanoseconds to add to its times
    contradicted: list[int]  # the lanes that no single delay puts right


class _Groups:
    """Rows of sightings grouped by a key, with the first and the last of each group."""

    def __init__(self, rows: Integers, keys: Integers) -> None:
        order = np.argsort(keys, kind="stable")
        self.keys, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
        self.rows, self.counts = rows[order], counts
        self.first, self.last = self.rows[starts], self.rows[starts + counts - 1]

    def common(self, other: "_Groups") -> tuple[Integers, Integers]:
        _, own, others = np.intersect1d(self.keys, other.keys, assume_unique=True, return_indices=True)
        return own, others


class _Effects(NamedTuple):
    """Packets that others caused, each with its lane and the time by which it precedes its cause."""

    lanes: Integers
    leads: Integers
    is_early: Mask
    weights: Integers  # as evidence


def _grouped(seen: RecordTable, rows: Integers, number: str, sign: int) -> _Groups:
    return _Groups(rows, mixed(sign * seen["lane"][rows], seen[number][rows]))


def _at_first_point(seen: RecordTable, rows: Integers, number: str, sign: int) -> _Groups:
    """Group the rows without the copies from behind a router, which are in another stream."""
    groups = _grouped(seen, rows, number, sign)
    is_own = seen["stream"][groups.rows] == np.repeat(seen["stream"][groups.first], groups.counts)
    return groups if is_own.all() else _grouped(seen, groups.rows[is_own], number, sign)


def _answers(seen: RecordTable, requests: _Groups) -> _Effects:
    """An answer is early if it is never given after its request. Of TCP's ACKs, the first counts."""
    answers = _at_first_point(seen, np.flatnonzero(seen["roles"] & role.ANSWERS), "answers", -1)
    asked, answered = requests.common(answers)
    times, asking, first = seen["time"], requests.first[asked], answers.first[answered]
    decisive = np.where(seen["roles"][first] & role.TCP, first, answers.last[answered])
    is_early, leads = times[decisive] < times[asking], times[asking] - times[first]
    # One that is given before and after may answer a request that the sniffer missed, or grant credits.
    is_telling = is_early | (leads <= 0)
    weights = np.where(seen["roles"][first] & role.MANAGES, _LEAST_EVIDENCE, 1)
    return _Effects(*(each[is_telling] for each in (seen["lane"][first], leads, is_early, weights)))


def _naks(seen: RecordTable, requests: _Groups) -> _Effects:
    """A sequence NAK is early if it precedes even the last packet that it acknowledges.

    The packet that provoked it came no sooner than the one after the missing PSN.
    """
    naks = _grouped(seen, np.flatnonzero(seen["roles"] & role.SEQUENCE_NAK), "answers", -1).first
    lanes, leads = seen["lane"][naks], np.zeros((2, len(naks)), np.int64)
    for lead, step in zip(leads, (-1, 1), strict=True):
        psns = (seen["answers"][naks].astype(np.int64) + step) % PSN_COUNT
        neighbours = _Groups(np.arange(len(naks)), mixed(-lanes, psns))
        asked, found = requests.common(neighbours)
        # A READ may be asked for again from any of its responses' PSNs, long after a NAK has passed them.
        is_original = seen["roles"][requests.first[asked]] & role.READS == 0
        asked, at = asked[is_original], neighbours.first[found[is_original]]
        lead[at] = seen["time"][requests.first[asked]] - seen["time"][naks[at]]
    return _Effects(lanes, leads.max(axis=0), leads[0] > 0, np.full(len(naks), _LEAST_EVIDENCE))


def _rewinds(seen: RecordTable, asking: Integers) -> _Effects:
    """A requester is early if it goes back to a PSN, sends packets again, and only then is asked to."""
    rows = asking[seen["roles"][asking] & role.TCP == 0]
    rows = rows[np.argsort(seen["stream"][rows], kind="stable")]
    streams, psns = seen["stream"][rows], seen["sequence"][rows]
    is_repeat = np.ones(len(rows), bool)
    is_repeat[np.unique(mixed(streams, psns), return_index=True)[1]] = False
    goes_back = (streams[1:] == streams[:-1]) & (np.diff(psns).view(np.int32) < 0)
    is_rewind = goes_back & (is_repeat | np.append(is_repeat[1:], False))[1:]
    rewinds = _at_first_point(seen, np.sort(rows[1:][is_rewind]), "asks", 1)
    naks = _grouped(seen, np.flatnonzero(seen["roles"] & role.SEQUENCE_NAK), "answers", -1)
    rewound, asked = rewinds.common(naks)
    leads = seen["time"][naks.first[asked]] - seen["time"][rewinds.last[rewound]]
    # A packet that was overtaken goes back too, so the first one that is sent again must precede the NAK.
    repeat = np.arange(len(seen["time"]))
    repeat[rows[:-1]] = np.where(is_repeat[:-1], rows[:-1], rows[1:])
    is_early = seen["time"][naks.first[asked]] > seen["time"][repeat[rewinds.last[rewound]]]
    return _Effects(
        seen["lane"][rewinds.last[rewound]], leads, is_early, np.full(len(leads), _LEAST_EVIDENCE)
    )


def skew_of(seen: RecordTable, tick_ns: int) -> Skew:
    """Return the delays that put causes before their effects. Each stream must be in the order of time."""
    asking = np.flatnonzero(seen["roles"] & role.ASKS)
    requests = _grouped(seen, asking, "asks", 1)
    is_shared = seen["qp"][requests.first] != seen["qp"][requests.last]
    in_lockstep = -seen["lane"][requests.first[is_shared]]
    kinds = [_answers(seen, requests)]
    if (seen["roles"] & role.SEQUENCE_NAK).any():
        kinds += _naks(seen, requests), _rewinds(seen, asking)
    least: dict[int, int] = {}
    for effects in kinds:
        lanes, index, counts = np.unique(effects.lanes, return_inverse=True, return_counts=True)
        early, leads = np.bincount(index, effects.is_early, len(lanes)), np.zeros(len(lanes), np.int64)
        np.maximum.at(leads, index, effects.leads * effects.is_early)
        is_skewed = early > counts * np.where(
            np.isin(lanes, in_lockstep), _EARLY_SHARE_IN_LOCKSTEP, _EARLY_SHARE
        )
        is_skewed &= np.bincount(index, effects.is_early * effects.weights, len(lanes)) >= _LEAST_EVIDENCE
        for lane, lead in zip(lanes[is_skewed].tolist(), leads[is_skewed].tolist(), strict=True):
            least[lane] = max(lead, least.get(lane, 0))
    most = _room(kinds[0]) if least else {}
    skew = Skew({}, [])
    for lane, lead in least.items():
        if -lane in least or most.get(-lane, lead) < lead:
            skew.contradicted.append(lane)
        else:  # An effect mostly follows its cause closely, so the delay is little more than the least.
            spare = min((most.get(-lane, 3 * lead) - lead) // 2, lead // 16)
            skew.delays[lane] = lead + max(spare // tick_ns, 1) * tick_ns
    return skew


def _room(answers: _Effects) -> dict[int, int]:
    """Return each lane's shortest time to answer, by which the opposite lane can at most be delayed."""
    is_timely = answers.leads <= 0
    lanes, index = np.unique(answers.lanes[is_timely], return_inverse=True)
    room = np.full(len(lanes), np.iinfo(np.int64).max)
    np.minimum.at(room, index, -answers.leads[is_timely])
    return dict(zip(lanes.tolist(), room.tolist(), strict=True))
