"""Counts the loss of traffic that nothing answers, which only complete captures can show."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope.analysis.arrays import Integers
from ibscope.analysis.diagnosis.findings import Unjudged
from ibscope.analysis.joining import constants as col
from ibscope.analysis.joining.captures import Capture
from ibscope.analysis.joining.pairs import host_pairs
from ibscope.analysis.joining.paths import Paths
from ibscope.analysis.joining.timing import Timing

FATES = (col.LOST, col.OPEN, col.OPEN_TWICE, col.UNREPEATED, col.ARRIVED)
_ANSWERS = [col.PREVIOUS + col.RESPONSE, col.PREVIOUS + col.ACK]


class Vanished(NamedTuple):
    """A path of which a point has no packet, though other traffic between its hosts goes on to there."""

    path: int
    points: tuple[int, int]
    packets: int


def _outlasting(captures: Sequence[Capture], timing: Timing) -> NDArray[np.bool_]:
    """Return for each two points whether the first says that it ran during all the second's packets."""
    table = np.zeros((len(captures), len(captures)), bool)
    for point, capture in enumerate(captures):
        if capture.stated_span:
            start, end = timing.common(point, np.array(capture.stated_span))
            table[point] = [
                bool(len(spans)) and start <= spans.min() and spans.max() + timing.doubt <= end
                for spans in timing.spans
            ]
    return table


class Completeness:
    """`is_trusted` marks the legs on which a packet that is missing was lost.

    The user's word covers every leg. A file's own count of no drops covers only unanswered traffic,
    because a mirror port can drop packets that no sniffer counts, and ACKs reveal that.
    """

    def __init__(self, captures: Sequence[Capture], paths: Paths, timing: Timing, is_asserted: bool) -> None:
        self.is_asserted, self._paths = is_asserted, paths
        self._sent = np.zeros(paths.is_seen.shape, np.int64)
        answers = np.zeros(len(paths.lengths), bool)
        for point, (capture, path_of) in enumerate(zip(captures, paths.path_of, strict=True)):
            seen = np.flatnonzero(path_of >= 0)
            np.add.at(self._sent[:, point], path_of[seen], capture.sketch.directions[seen, col.PACKETS])
            answers[path_of[seen]] |= capture.sketch.directions[seen][:, _ANSWERS].any(axis=1)
        peers = paths.table[:, col.PEER]
        self._is_open = ~answers & ~((peers >= 0) & answers[peers])
        proven = paths.stops[:, col.MISSED] * ~self._is_open[paths.stop_paths]
        has_missed = np.bincount(paths.stops[:, col.POINT], proven, len(captures)) > 0
        is_whole = np.array([each.states_no_drops for each in captures]) & ~has_missed
        is_stated = is_whole[paths.leg_from] & is_whole[paths.leg_to] & self._is_open[paths.leg_paths]
        self.is_trusted = is_stated | is_asserted
        self._is_watched = _outlasting(captures, timing)[paths.leg_to, paths.leg_from] | is_asserted
        self._vanished = list(self._find_vanished())
        self.lost_paths = self._vanished if is_asserted else []

    def _find_vanished(self) -> Iterator[Vanished]:
        paths, onward = self._paths, dict[tuple[int, int, int], int]()
        hosts, ways = (each.tolist() for each in host_pairs(paths.directions))
        is_step = (paths.leg_ends - paths.leg_starts == 1) & (paths.legs[:, col.MATCHED] > 0)
        for leg in np.flatnonzero(is_step).tolist():
            path = paths.leg_paths[leg]
            onward[hosts[path], ways[path], int(paths.leg_from[leg])] = int(paths.leg_to[leg])
        for path in np.flatnonzero(paths.lengths < paths.is_seen.shape[1]).tolist():
            last = int(paths.order[path, paths.lengths[path] - 1])
            following = onward.get((hosts[path], ways[path], last))
            if following is not None and not paths.is_seen[path, following]:
                yield Vanished(path, (last, following), int(self._sent[path, last]))

    def counts(self) -> Integers:
        """Return two rows with a count for each leg, were it trusted: the lost and the unsure packets."""
        paths = self._paths
        missing = paths.legs[:, FATES].sum(axis=1)
        # Matching leaves out what was sent before a capture's first packet or after its last.
        has_copies = np.bincount(paths.stop_paths, paths.stops[:, col.COPY_NS], len(paths.lengths)) > 0
        is_plain = (paths.leg_ends - paths.leg_starts == 1) & ~has_copies[paths.leg_paths]
        beyond = np.zeros(paths.is_seen.shape, np.int64)  # What the next point lacks, and a later one has.
        skipping = paths.legs[:, col.MATCHED] * (paths.leg_ends - paths.leg_starts > 1)
        np.add.at(beyond, (paths.leg_paths, paths.leg_from), skipping)
        unmatched = (self._sent - beyond)[paths.leg_paths, paths.leg_from] - paths.legs[:, col.MATCHED]
        at_the_edges = np.maximum(unmatched - missing, 0) * is_plain
        lost = missing + at_the_edges * self._is_watched
        # A packet that was delayed beyond the matching window is missing, and also arrives unmatched.
        is_direct = is_plain & self._is_open[paths.leg_paths] & (paths.lengths[paths.leg_paths] == 2)
        strangers = self._sent[paths.leg_paths, paths.leg_to] - paths.legs[:, col.MATCHED]
        doubtful = np.clip(strangers * is_direct, 0, lost)
        return np.stack([lost - doubtful, at_the_edges * ~self._is_watched + doubtful])

    def unjudged(self, uncertain: Integers) -> Iterator[Unjudged]:
        """Yield the unanswered packets that one point has and the next lacks, unless they count as lost."""
        count = int(uncertain[self._is_open[self._paths.leg_paths]].sum())
        count += sum(each.packets for each in self._vanished if self._is_open[each.path])
        if count and not self.is_asserted:
            yield Unjudged(
                reason="They are missing at a later point, and no answer shows whether they arrived.",
                packets=count,
                advice="If the sniffers ran throughout and missed nothing, --complete counts them as lost.",
            )
