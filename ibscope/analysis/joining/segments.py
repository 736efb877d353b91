"""Weighs what went missing on each leg against how much the sniffers are known to miss."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.joining import constants as col
from ibscope.analysis.joining.completeness import FATES, Completeness
from ibscope.analysis.joining.pairs import EVIDENCE
from ibscope.analysis.joining.paths import Paths
from ibscope.analysis.joining.results import Delay, Segment

_CHANCE = 0.002  # below which a count is not put down to a sniffer
_NEGLIGIBLE = 0.05  # packets
_BLIND = 0.25  # a sniffer that misses this share proves nothing by missing one more
_FEWEST_UNPROVEN = 3
_PRUDENCE = 5
_MISMATCHED = 0.02  # the least share for which a second witness is doubted
_DELAYED_TIMES, _DELAYED_NS = 4, 100_000


def is_beyond_chance(count: int, expected: float) -> bool:
    """Return whether a Poisson count of this size would be a surprise."""
    if count <= expected or not expected:
        return count > expected
    first = math.exp(count * math.log(expected) - expected - math.lgamma(count + 1))
    return first / (1 - expected / (count + 1)) < _CHANCE


class Balance:
    """Tells loss from sniffers' drops. `missed` has a count per stop, and the other arrays per leg."""

    def __init__(self, paths: Paths, count: int, completeness: Completeness) -> None:
        self.completeness, is_trusted = completeness, completeness.is_trusted
        self._paths, self._count = paths, count
        legs, stops = paths.legs, paths.stops
        # Offloads that cut TCP data differently at two points leave nothing to match segments by.
        is_resized = np.bincount(paths.leg_paths, legs[:, col.RESIZED], len(paths.lengths)) > 0
        is_compared = np.bincount(paths.leg_paths, legs[:, col.MATCHED], len(paths.lengths)) > 0
        self._is_judged = (legs[:, col.FRAME_BEFORE] > 0) & ~is_resized[paths.leg_paths]
        self.missed = stops[:, col.MISSED] * (is_compared & ~is_resized)[paths.stop_paths]
        self._pairs = paths.leg_from * count + paths.leg_to
        self.lost, self.uncertain = np.zeros((2, len(legs)), np.int64)
        self.counted_as_lost: dict[tuple[int, int], set[int]] = {}  # the fates, for two points
        self.counted_as_missed: dict[tuple[int, int], set[int]] = {}

        is_trusted = is_trusted & self._is_judged
        ends = paths.table[paths.leg_paths, col.FIRST_STOP] + paths.leg_ends
        self.missed[ends[is_trusted]] = 0
        judged = legs * self._is_judged[:, None]
        judged[is_trusted, col.UNREPEATED] = 0
        self.proven_missed = np.bincount(stops[:, col.POINT], self.missed, count)
        doubts = self.proven_missed + np.bincount(paths.leg_to, judged[:, col.UNREPEATED], count)
        seen = np.maximum(
            *(np.bincount(end, judged[:, col.MATCHED], count) for end in (paths.leg_from, paths.leg_to))
        )
        self.miss_rates = doubts / np.maximum(doubts + seen, 1)
        # What went missing past a leg's end would seem missing on it, had the sniffer there dropped it.
        past = np.zeros((len(paths.lengths), count))
        np.add.at(past, (paths.leg_paths, paths.leg_starts), judged[:, col.LOST : col.ARRIVED].sum(axis=1))
        self._missing_later = np.cumsum(past[:, ::-1], axis=1)[:, ::-1][paths.leg_paths, paths.leg_ends]
        self._has_loss = {
            (one, other): self._shows_loss(other, rows) for one, other, rows in self.by_points()
        }
        for one, other, rows in self.by_points():
            self._weigh(one, other, rows)
        self.missed[ends[is_trusted]] = 0
        self.lost[is_trusted], self.uncertain[is_trusted] = completeness.counts()[:, is_trusted]
        for one, other, rows in self.by_points():
            if is_trusted[rows].all():
                self.counted_as_lost[one, other], self.counted_as_missed[one, other] = set(FATES), set()
        # If each point lacks another round of a packet, the two that are left seem one that came late.
        # That takes a sender that went back, or a sniffer that missed packets of this very path.
        went_back = paths.rewinds_at[np.arange(len(paths.lengths)), paths.order[:, 0]] > 0
        has_misses = np.bincount(paths.stop_paths, self.missed, len(paths.lengths)) > 0
        is_doubted = (paths.is_seen & (self.miss_rates > 0)).any(axis=1)
        may_confuse = (paths.rewinds > 0) & is_doubted & (went_back | has_misses)
        self.reordered = judged[:, col.REORDERED] * ~may_confuse[paths.leg_paths]

    def by_points(self) -> Iterator[tuple[int, int, Integers]]:
        """Yield each two points, upstream first, with the legs between them."""
        for pair in np.unique(self._pairs[self._is_judged]).tolist():
            yield (
                pair // self._count,
                pair % self._count,
                np.flatnonzero((self._pairs == pair) & self._is_judged),
            )

    def _shows_loss(self, point: int, rows: Integers) -> bool:
        """Return whether these legs lack more resent packets than the sniffer's own drops explain."""
        paths, rate = self._paths, self.miss_rates[point]
        if rate >= _BLIND:
            return False
        chances = paths.table[paths.leg_paths[rows], col.CHANCES].sum() * self._rate_beyond(rows)
        totals = paths.legs[rows].sum(axis=0).tolist()
        lost, matched = totals[col.LOST], totals[col.MATCHED]
        if rate:  # only some drops can be proved, so suppose that the open cases are drops too
            rate += totals[col.OPEN] / (matched + totals[col.OPEN] + 1) * (1 - rate)
        expected = (chances + self._missing_later[rows].sum()) * rate / (1 - rate)
        # A few packets cannot show that a sniffer is sound, and a stuck sender repeats every one of them.
        return lost > _PRUDENCE * chances / (matched + 1) and is_beyond_chance(lost, expected)

    def _rate_beyond(self, rows: Integers) -> float:
        """The share of these legs' packets that the next point but one would lack, though they passed it."""
        paths = self._paths
        members, ends = paths.leg_paths[rows], paths.leg_ends[rows]
        if (ends + 1 >= paths.lengths[members]).any():
            return 1
        onward = paths.table[members, col.FIRST_LEG] + (ends + 1) * ends // 2 + ends
        watched = paths.legs[onward, col.MATCHED].sum() + paths.legs[onward, col.LOST : col.ARRIVED + 1].sum()
        unwatched = max(1 - watched / max(paths.legs[rows, col.MATCHED].sum(), 1), _MISMATCHED)
        return float(min(self.miss_rates[paths.order[members, ends + 1]].max() + unwatched, 1))

    def _weigh(self, one: int, other: int, rows: Integers) -> None:
        paths, legs, rate = self._paths, self._paths.legs[rows], self.miss_rates[other]
        has_loss, has_loss_back = self._has_loss[one, other], self._has_loss.get((other, one), False)
        once, twice = legs[:, [col.OPEN, col.OPEN_TWICE]].sum(axis=0).tolist()
        # How many of each the sniffers would account for
        by_one = rate * legs[:, col.MATCHED].sum()
        by_two = by_one * self._rate_beyond(rows) + rate * self._missing_later[rows].sum()
        lost = {col.LOST} if has_loss else set()
        if by_one < max(has_loss * once / 20, _NEGLIGIBLE) and (
            has_loss or (has_loss_back and once >= _FEWEST_UNPROVEN)
        ):
            lost.add(col.OPEN)
        # Among packets that are alike, such as duplicate ACKs, the first sniffer's drops shift the pairing.
        is_of_flows = np.isin(paths.flow_of, paths.flow_of[paths.leg_paths[rows]])
        is_clear = not (self.miss_rates[one] and paths.rewinds[is_of_flows].any())
        is_many = is_clear and twice >= _FEWEST_UNPROVEN
        if by_two < max(has_loss * twice / 10, _NEGLIGIBLE) and (has_loss or is_many):
            lost.add(col.OPEN_TWICE)
        missed = set()
        if self.proven_missed[other] and not has_loss and not has_loss_back:
            missed = {col.OPEN, col.OPEN_TWICE, col.UNREPEATED} - lost
        uncertain = {col.LOST, col.OPEN, col.OPEN_TWICE, col.UNREPEATED} - lost - missed
        self.lost[rows], self.uncertain[rows] = (
            legs[:, sorted(each)].sum(axis=1) for each in (lost, uncertain)
        )
        stops = paths.table[paths.leg_paths[rows], col.FIRST_STOP] + paths.leg_ends[rows]
        self.missed[stops] += legs[:, sorted(missed)].sum(axis=1)
        self.counted_as_lost[one, other], self.counted_as_missed[one, other] = lost, missed | {col.ARRIVED}

    def segments(self, names: Sequence[str], delays: Integers) -> list[Segment]:
        """Return the segments between neighbours, and longer ones with loss, each before its way back."""
        paths, found = self._paths, {}
        for one, other, rows in self.by_points():
            totals, lost = paths.legs[rows].sum(axis=0).tolist(), int(self.lost[rows].sum())
            lost += sum(each.packets for each in self.completeness.lost_paths if each.points == (one, other))
            if not lost and (paths.leg_ends[rows] - paths.leg_starts[rows] > 1).all():
                continue
            delay, delayed = _delay(delays[one, other])
            found[one, other] = Segment(
                between=(names[one], names[other]),
                ordered_by=EVIDENCE[paths.evidence(one, other, paths.leg_paths[rows])],
                matched=totals[col.MATCHED],
                lost=lost,
                uncertain=int(self.uncertain[rows].sum()),
                delayed=delayed,
                reordered=int(self.reordered[rows].sum()),
                ce_marked=totals[col.CE_MARKED],
                dscp_rewritten=totals[col.REMARKED],
                delay_ns=delay,
            )
        busiest = (
            paths.order[np.argmax(paths.directions[:, col.BYTES] * (paths.lengths > 1))].tolist()
            if found
            else []
        )
        ranks = {pair: [busiest.index(point) for point in pair] for pair in found}
        return [found[pair] for pair in sorted(found, key=lambda pair: (sorted(ranks[pair]), ranks[pair]))]


def _delay(histogram: Integers) -> tuple[Delay | None, int]:
    """Return a histogram's percentiles, and how many packets were delayed far beyond the median."""
    if not len(buckets := np.flatnonzero(histogram)):
        return None, 0
    shifts = np.maximum(buckets // col.DELAY_STEPS - 1, 0)
    values = (buckets - shifts * col.DELAY_STEPS << shifts) + (1 << shifts) // 2
    counts = np.cumsum(histogram[buckets])
    p50, p99 = values[np.searchsorted(counts, counts[-1] * np.array([0.5, 0.99]))].tolist()
    delayed = int(histogram[buckets][values > _DELAYED_TIMES * p50 + _DELAYED_NS].sum())
    return Delay(min=int(values[0]), p50=p50, p99=p99, max=int(values[-1])), delayed
