"""Lays out, for each direction, the points that saw it in the order that its packets pass them."""

from collections.abc import Mapping, Sequence

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.joining import constants as col
from ibscope.analysis.joining.captures import Capture
from ibscope.analysis.joining.pairs import BY_ARGUMENTS, Pair, host_pairs


class Paths:
    """The points on each direction's path. `places` has a point's path and place by direction, or -1."""

    def __init__(
        self, captures: Sequence[Capture], roots: Sequence[int], pairs: Mapping[tuple[int, int], Pair]
    ) -> None:
        self._numbers = [np.flatnonzero(each.flow_of) for each in captures]
        rows = [each.sketch.directions[at] for each, at in zip(captures, self._numbers, strict=True)]
        # Points without a common clock have no packet in common, so their paths stay apart.
        names = np.concatenate([each[:, col.NAME] ^ root for each, root in zip(rows, roots, strict=True)])
        _, firsts, inverse = np.unique(names, return_index=True, return_inverse=True)
        self._members = np.split(inverse, np.cumsum([len(each) for each in rows])[:-1])
        self.directions = np.concatenate(rows)[firsts]
        self.is_seen = np.zeros((len(firsts), len(captures)), bool)
        for point, members in enumerate(self._members):
            self.is_seen[members, point] = True
        self._pairs = pairs
        self._hosts, self._ways = host_pairs(self.directions)
        self.order = self._order()  # each path's points, and then the others
        self.lengths = self.is_seen.sum(axis=1)
        self._lay_out(captures)
        self._number_flows(captures)

    def _lookup(self, one: int, other: int, paths: Integers) -> tuple[Integers, Integers]:
        """Return for each path 1 if it passes `one` first, -1 if `other`, or 0; and the evidence for it."""
        if (pair := self._pairs.get((one, other))) is None:
            return np.zeros(len(paths), np.int64), np.full(len(paths), BY_ARGUMENTS)
        at = np.minimum(np.searchsorted(pair.hosts, self._hosts[paths]), len(pair.hosts) - 1)
        is_known = pair.hosts[at] == self._hosts[paths]
        return pair.senses[at] * self._ways[paths] * is_known, np.where(
            is_known, pair.evidence[at], BY_ARGUMENTS
        )

    def evidence(self, one: int, other: int, paths: Integers) -> int:
        """Return the weakest evidence that any of these paths has for the order of two points."""
        return int(self._lookup(min(one, other), max(one, other), paths)[1].max())

    def _order(self) -> Integers:
        """Sort each path's points by how many points come before them. Guesses only break ties."""
        lateness = np.zeros(self.is_seen.shape, np.int64)
        for one, other in self._pairs:
            paths = np.flatnonzero(self.is_seen[:, one] & self.is_seen[:, other])
            senses, evidence = self._lookup(one, other, paths)
            senses = senses * np.where(evidence == BY_ARGUMENTS, 1, 4 * col.MOST_POINTS)
            lateness[paths, one] -= senses
            lateness[paths, other] += senses
        return np.lexsort((lateness, ~self.is_seen), axis=1)

    def _lay_out(self, captures: Sequence[Capture]) -> None:
        lengths, ranks = self.lengths, np.argsort(self.order, axis=1)
        leg_counts = lengths * (lengths - 1) // 2
        table = self.table = np.zeros((len(lengths), col.PATH_WIDTH), np.int64)
        table[:, col.LENGTH], table[:, col.PEER] = lengths, -1
        table[:, col.FIRST_STOP] = np.cumsum(lengths) - lengths
        table[:, col.FIRST_LEG] = np.cumsum(leg_counts) - leg_counts
        self.stops = np.zeros((lengths.sum(), col.STOP_WIDTH), np.int64)
        self.legs = np.zeros((leg_counts.sum(), col.LEG_WIDTH), np.int64)
        self.path_of, self.places = [], []
        self.rewinds_at = np.zeros(self.is_seen.shape, np.int64)
        for point, (capture, numbers, members) in enumerate(
            zip(captures, self._numbers, self._members, strict=True)
        ):
            path_of, places = np.full((2, len(capture.flow_of)), -1)
            path_of[numbers] = members
            # Also where no other point saw it, for it may answer a direction that others did see.
            places[numbers] = members * col.MOST_POINTS + ranks[members, point]
            self.path_of.append(path_of)
            self.places.append(places)
            peers = path_of[capture.peer_of[numbers]]
            table[members[peers >= 0], col.PEER] = peers[peers >= 0]
            stops = table[members, col.FIRST_STOP] + ranks[members, point]
            self.stops[stops, col.POINT], self.stops[stops, col.COPY_NS] = (
                point,
                capture.copy_ns[numbers],
            )
            np.add.at(self.rewinds_at[:, point], members, capture.sketch.directions[numbers, col.REWINDS])
        self.rewinds = self.rewinds_at.max(axis=1)
        self.stop_paths = np.repeat(np.arange(len(lengths)), lengths)
        self.leg_paths = np.repeat(np.arange(len(lengths)), leg_counts)
        ends, starts = np.tril_indices(len(captures), -1)
        within = np.arange(len(self.legs)) - table[self.leg_paths, col.FIRST_LEG]
        self.leg_starts, self.leg_ends = starts[within], ends[within]  # places
        self.leg_from = self.order[self.leg_paths, self.leg_starts]
        self.leg_to = self.order[self.leg_paths, self.leg_ends]

    def _number_flows(self, captures: Sequence[Capture]) -> None:
        """Number the joined flows, the first point's first. Flows that share a direction become one."""
        bases = np.cumsum([0, *(each.flows.count + 1 for each in captures)])
        owners = np.concatenate(
            [base + each.flow_of[at] for base, each, at in zip(bases, captures, self._numbers, strict=False)]
        )
        members, labels = np.concatenate(self._members), np.arange(bases[-1])
        labels[bases[:-1]] = 0
        is_shared = self.lengths[members] > 1
        while True:
            lowest = np.full(len(self.lengths), bases[-1])
            np.minimum.at(lowest, members, labels[owners])
            if (labels[owners] == lowest[members])[is_shared].all():
                break
            np.minimum.at(labels, owners[is_shared], lowest[members[is_shared]])
        _, ids = np.unique(labels, return_inverse=True)
        self.flow_count = int(ids.max())
        self.flow_ids = np.split(ids, bases[1:-1])  # for each point, by its own ids
        self.flow_of = ids[lowest]
