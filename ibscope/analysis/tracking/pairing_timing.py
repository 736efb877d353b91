"""Pairs QPs whose PSNs fit each other equally well, as NCCL's do, since they all start at 0.

Between two hosts, each responder is matched with its likeliest requester. A match is settled if faults,
MSNs, timing or order rule out every other. The rest form a pool: they are followed as matched, so that
the hosts' latency, congestion and loss are known, but they are not shown as connections.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from ibscope import limits
from ibscope.analysis.arrays import Integers, RecordTable
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.directions import DirectionTable
from ibscope.analysis.tracking.pairing import Candidates
from ibscope.analysis.tracking.pairing_evidence import Comparison, compare, is_nak
from ibscope.analysis.tracking.tables import distinct, joined
from ibscope.decode import constants as slot
from ibscope.decode.batch import Mask
from ibscope.decode.layouts import OPCODE_TABLE
from ibscope.wire import numbers as n

_Floats = NDArray[np.float64]

_COMPARISONS = 1 << 17  # of an answer with a requester, for one pair of hosts at a time
_FEWEST_ANSWERS = 8  # that are compared for each responder, if it has them
_DECISIVE = 4  # points against a match. No single packet that a sniffer drops gives as many.
_TOO_MANY_FOR_CHANCE = 4  # QPs whose answers keep the spacing of their requests
_RULED_OUT = 1e6  # a cost above any sum of the others
_VERBS = OPCODE_TABLE[:, slot.OPCODE_VERB]
_IS_REQUEST = ~np.isin(_VERBS, (n.VERB_UNKNOWN, n.VERB_CNP, n.VERB_READ_RESPONSE, n.VERB_ACKNOWLEDGE))
_IS_ANSWER = (_VERBS == n.VERB_ACKNOWLEDGE) | (
    (_VERBS == n.VERB_READ_RESPONSE) & (OPCODE_TABLE[:, slot.OPCODE_BEGINS] != 0)
)


@contextmanager
def pools_reopened(table: DirectionTable) -> Iterator[None]:
    """Free the pooled directions for another try. Those that get no new peer keep their old one."""
    directions = table.directions[: table.count]
    pooled = np.flatnonzero(directions["paired_by"] == state.BY_POOL)
    peers = directions["peer"][pooled]
    directions["peer"][pooled] = directions["paired_by"][pooled] = 0
    table.sequences["next_attempt"][directions["responses"][pooled]] = 0
    yield
    is_kept = (directions["peer"][pooled] == 0) & (directions["peer"][peers] == 0)
    directions["peer"][pooled[is_kept]] = peers[is_kept]
    directions["paired_by"][pooled[is_kept]] = state.BY_POOL


def pair_by_timing(table: DirectionTable, candidates: Candidates, blocks: list[RecordTable]) -> None:
    """Settle or pool the candidates that are still free, from the steps that are yet to be followed."""
    directions = table.directions[: table.count]
    candidates = candidates.among_free(directions)
    if not len(candidates.requesters):
        return
    steps = joined(blocks)
    is_usable = steps["flags"] & (state.HAS_HEADERS | state.UNTRUSTED) == state.HAS_HEADERS
    requests = _Steps(steps, is_usable & _IS_REQUEST[steps["opcode"]], candidates.requesters)
    answers = _Steps(steps, is_usable & _IS_ANSWER[steps["opcode"]], candidates.responders)
    candidates = candidates.where(requests.has(candidates.requesters) & answers.has(candidates.responders))
    routes = directions["route"][candidates.requesters] + directions["network"][candidates.requesters].view(
        np.uint64
    )
    order = np.argsort(routes, kind="stable")
    guesses = []
    for rows in np.split(order, np.flatnonzero(np.diff(routes[order])) + 1):
        group = candidates.where(rows).among_free(directions)
        requesters, responders = distinct(group.requesters), distinct(group.responders)
        if not 0 < max(len(requesters), len(responders)) <= limits.TIMED_QPS:
            continue
        fits = np.zeros((len(requesters), len(responders)), bool)
        fits[requesters.searchsorted(group.requesters), responders.searchsorted(group.responders)] = True
        most = max(_COMPARISONS // fits.size, _FEWEST_ANSWERS)
        contest = _Contest(
            [requests.of(each) for each in requesters],
            [_sample(answers.of(each), most) for each in responders],
            fits,
        )
        for row, column, is_settled in contest.matches(
            *(directions["qp"][each] for each in (requesters, responders))
        ):
            if is_settled:
                _join(directions, requesters[row], responders[column], state.BY_TIMING)
            else:
                guesses.append((contest.counts[column], requesters[row], responders[column]))
    # Where both hosts send requests, the role that has more answers makes the better guess.
    for _, requester, responder in sorted(guesses, reverse=True):
        _join(directions, requester, responder, state.BY_POOL)


def _join(directions: RecordTable, one: int, other: int, how: int) -> None:
    if not directions["peer"][[one, other]].any():
        directions["peer"][[one, other]] = other, one
        directions["paired_by"][[one, other]] = how


class _Steps:
    """The chosen steps of some directions, by direction."""

    def __init__(self, steps: RecordTable, is_chosen: Mask, serials: Integers) -> None:
        rows = np.flatnonzero(is_chosen & np.isin(steps["direction"], serials))
        self._steps, self._rows = steps, rows[np.argsort(steps["direction"][rows], kind="stable")]
        self._serials = steps["direction"][self._rows]

    def has(self, serials: Integers) -> Mask:
        return np.asarray(self._serials.searchsorted(serials, "right") > self._serials.searchsorted(serials))

    def of(self, serial: int) -> RecordTable:
        rows = self._rows[self._serials.searchsorted(serial) : self._serials.searchsorted(serial, "right")]
        return self._steps.take(rows)


def _sample(answers: RecordTable, most: int) -> RecordTable:
    """Return a responder's first answers and NAKs, and the answer that ends its longest silence."""
    is_kept = np.arange(len(answers)) < most
    is_kept[np.flatnonzero(is_nak(answers))[:most]] = True
    is_kept[np.diff(answers["time"], prepend=answers["time"][0]).argmax()] = True
    return answers[is_kept]


class _Contest:
    """The requesters of one host and the responders of another. Matrices have a row for each requester."""

    def __init__(self, requests: list[RecordTable], answers: list[RecordTable], fits: Mask) -> None:
        self.counts = np.array([len(each) for each in answers])
        self._starts = np.cumsum(self.counts) - self.counts
        self._owners = np.repeat(np.arange(len(answers)), self.counts)
        self._answers = joined(answers)
        self._by_frame = np.argsort(self._answers["frame"])
        self._previous = np.maximum(np.arange(len(self._owners)) - 1, self._starts[self._owners])
        rows = (compare(each, self._answers, self._previous) for each in requests)
        self._seen = Comparison(*map(np.stack, zip(*rows, strict=True)))
        self._fits = fits

    def matches(self, to_qps: Integers, from_qps: Integers) -> Iterator[tuple[int, int, bool]]:
        """Yield each matched requester and responder, and whether no other match is possible."""
        seen = self._seen
        unheeded = ~seen.is_heeded & (seen.is_heeded & self._fits[:, self._owners]).any(0)
        faults = self._sums(2 * seen.is_early + 2 * seen.miscounts + _DECISIVE * unheeded)
        points = faults + np.minimum(self._sums(seen.is_beyond), _DECISIVE - 1)
        possible = self._fits & (points < 2 * np.where(self._fits, points, np.inf).min(0) + _DECISIVE)
        possible &= ~self._is_unsteady(possible)
        is_shown = self._sums(seen.is_covered | seen.is_heeded) > 0
        costs = faults + self._sums(seen.is_sent_again) / self.counts + self._displacements()
        chosen = _cheapest(np.where(possible & is_shown, costs, _RULED_OUT))
        columns = np.flatnonzero(chosen[: len(self.counts)] < len(possible))
        columns = columns[(possible & is_shown)[chosen[columns], columns]]
        rows = chosen[columns]
        is_open = _has_alternative(possible, rows, columns)
        if is_open.any():
            is_ordered = np.array_equal(to_qps[rows][is_open].argsort(), from_qps[columns][is_open].argsort())
            possible &= ~self._is_out_of_turn(rows[is_open], columns[is_open], is_ordered)
            is_open = _has_alternative(possible, rows, columns)
        # Answers that precede even their likeliest requests show that the tap's directions are out of step.
        is_open |= 10 * self._sums(seen.is_early)[rows, columns].sum() > self.counts[columns].sum()
        yield from zip(rows.tolist(), columns.tolist(), (~is_open).tolist(), strict=True)

    def _sums(self, values: NDArray[np.generic]) -> _Floats:
        """Add up each responder's columns."""
        return np.add.reduceat(values, self._starts, axis=1, dtype=np.float64)

    def _is_unsteady(self, possible: Mask) -> Mask:
        """Where a responder's delay changes far more from answer to answer than with another requester."""
        is_timed = self._seen.frame > 0
        is_timed &= is_timed[:, self._previous] & (self._previous != np.arange(len(self._previous)))
        changes = np.log2(np.abs(self._seen.delay - self._seen.delay[:, self._previous]) + 16)
        counts = self._sums(is_timed)
        means = self._sums(changes * is_timed) / np.maximum(counts, 1)
        best = np.where(possible & (counts >= 4), means, np.inf).argmin(0)
        is_shared = is_timed & is_timed[best[self._owners], np.arange(len(self._owners))]
        excess = (changes - changes[best[self._owners], np.arange(len(self._owners))]) * is_shared
        total, counts = self._sums(excess), self._sums(is_shared)
        # By chance, a difference of two such logarithms has a standard deviation of about 2.3.
        return np.asarray((counts >= 4) & (total >= counts) & (total >= 9 * np.sqrt(counts)))

    def _displacements(self) -> _Floats:
        """How far a responder's place among the answers is from a requester's among the requests, 0 to 1."""
        is_rival = self._seen.is_covered & self._fits[:, self._owners]
        delays = np.where(is_rival, self._seen.delay, 0)
        means = delays.sum(0) / np.maximum(is_rival.sum(0), 1)
        leads = np.where(is_rival, delays - means, 0)
        # Whoever asked, the delays of neighbouring answers average out to the true one.
        rows = self._by_frame[is_rival[:, self._by_frame].any(0)]
        totals, places = np.append(0, np.cumsum(means[rows])), np.arange(len(rows))
        low, high = (
            np.clip(places + each, 0, len(rows)) for each in (-len(self.counts), len(self.counts) + 1)
        )
        lags = np.zeros(len(means))
        lags[rows] = (totals[high] - totals[low]) / (high - low) - means[rows]
        errors = (np.clip(lags, leads.min(0), leads.max(0)) - leads) / np.maximum(np.ptp(leads, axis=0), 1)
        is_usable = is_rival & ~is_nak(self._answers)
        return np.asarray(self._sums(errors**2 * is_usable) / np.maximum(self._sums(is_usable), 1))

    def _is_out_of_turn(self, rows: Integers, columns: Integers, is_ordered: bool) -> Mask:
        """If these matches have the host answer in the order of the requests, the others that would not.

        Paths of different lengths can reorder answers the same way each time. So the QP numbers must also
        rise together (`is_ordered`), or else the answers must keep the spacing of the requests.
        """
        requesters = np.full(len(self.counts), -1)
        requesters[columns] = rows
        askers, frames = requesters[self._owners], self._seen.frame
        turns = self._by_frame[(askers >= 0)[self._by_frame]]
        turns = turns[frames[askers[turns], turns] > 0]
        asked = frames[askers[turns], turns]
        misses = np.zeros(frames.shape, bool)
        if len(turns) > 1:
            jitter = np.median(np.abs(np.diff(self._seen.delay[askers[turns], turns])))
            keeps_spacing = 4 * jitter < np.median(np.diff(self._answers["time"][turns]))
            if is_ordered or (keeps_spacing and len(rows) >= _TOO_MANY_FOR_CHANCE):
                theirs = frames[:, turns]
                misses[:, turns] = (theirs > 0) & (
                    (theirs <= np.append(0, asked[:-1])) | (theirs >= np.append(asked[1:], np.inf))
                )
        counts = self._sums(misses)
        own = np.zeros(len(self.counts))
        own[columns] = counts[rows, columns]
        is_in_turn = (10 * own[columns] <= self._sums(frames > 0)[rows, columns]).all()
        return np.asarray(is_in_turn & (counts >= 3 * own + 3))


def _cheapest(costs: _Floats) -> Integers:
    """Give each column a row of its own, swapping two while that lowers the total cost.

    The matrix is first made square, so a row or column past its end stands for none.
    """
    size = max(costs.shape)
    square = np.zeros((size, size))
    square[: costs.shape[0], : costs.shape[1]] = costs
    chosen, is_free = np.zeros(size, np.int64), np.ones(size, bool)
    for column in np.argsort(-(square >= _RULED_OUT).sum(0), kind="stable"):
        chosen[column] = np.where(is_free, square[:, column], np.inf).argmin()
        is_free[chosen[column]] = False
    for _ in range(size):
        before = chosen.copy()
        for column in range(size):
            own = square[chosen, np.arange(size)]
            gains = own + own[column] - square[chosen, column] - square[chosen[column]]
            if gains[other := gains.argmax()] > 1e-9:
                chosen[[column, other]] = chosen[[other, column]]
        if np.array_equal(before, chosen):
            break
    return chosen


def _has_alternative(possible: Mask, rows: Integers, columns: Integers) -> Mask:
    """For each match, whether a chain of possible exchanges could give either end another partner."""
    takes = np.zeros((len(rows) + 1, len(rows) + 1), np.float32)  # the last stands for all the unmatched
    takes[:-1, :-1] = possible[rows][:, columns].T
    np.fill_diagonal(takes, 0)
    takes[:-1, -1] = np.delete(possible, rows, 0)[:, columns].any(0)
    takes[-1, :-1] = np.delete(possible, columns, 1)[rows].any(1)
    for _ in range(len(takes).bit_length()):
        takes = np.minimum(takes + takes @ takes, 1)
    return np.asarray((takes.diagonal() + takes[-1] + takes[:, -1])[:-1] > 0)
