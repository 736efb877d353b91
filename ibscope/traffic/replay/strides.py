"""How far each counter must move for a loop to continue where the one before it ended."""

import numpy as np
from numpy.typing import NDArray

from ibscope.analysis.tracking.tracker import Tracker
from ibscope.traffic.replay import constants
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_COUNT, PSN_MASK


def _near(psns: NDArray[np.int64], anchors: NDArray[np.int64]) -> NDArray[np.int64]:
    """Unwrap each PSN to the number closest to its anchor, as wire.psn.unwrap_psn does for one."""
    return anchors + ((psns - anchors + PSN_COUNT // 2) & PSN_MASK) - PSN_COUNT // 2


class Strides:
    """Works out strides from a tracker that has seen a whole loop. Responses move with their requests."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._directions = tracker.table.directions[: tracker.table.count]
        self._tracks = tracker.transport.tracks[: len(self._directions)]
        self._requests = tracker.table.sequences[self._directions["requests"]]
        self._responses = tracker.table.sequences[self._directions["responses"]]
        self._ends = self._last_psns()
        spans = np.where(self._directions["requests"], self._ends - self._first_psns() + 1, 0)
        spans += self._datagrams()
        askers = self._askers()
        is_asked = self._directions["requests"][askers] != 0
        own_spans = self._responses["highest"] - self._responses["lowest"] + 1
        messages = sum(self._tracks[verb] for verb in ("sends", "writes", "reads", "atomics"))
        # By role and direction. The last column stays 0, for what a growing file gained meanwhile.
        self._table = np.zeros((constants.STARTING_PSN + 1, len(spans) + 1), np.int64)
        self._table[constants.REQUEST_PSN, :-1] = spans
        self._table[constants.RESPONSE_PSN, :-1] = np.where(is_asked, spans[askers], own_spans)
        self._table[constants.MSN, :-1] = np.where(is_asked, np.asarray(messages)[askers], own_spans)
        self._starting: dict[int, int] = {}
        for direction in np.flatnonzero(self._directions["connection"]).tolist():
            if setup := tracker.manager.connection_of(direction):
                key = int(self._directions["qp"][direction]) << n.PSN_BITS | setup.starting_psn
                self._starting[key] = max(self._starting.get(key, 0), int(spans[direction]))

    def _first_psns(self) -> NDArray[np.int64]:
        """Return each direction's first PSN, allowing for a capture that begins amid READ responses."""
        lowest: NDArray[np.int64] = self._requests["lowest"]
        peers = self._directions["peer"]
        read = self._tracker.transport.windows[2 * peers + 1]["lowest"] * (peers != 0)
        return np.where(read, np.minimum(lowest, _near(read, lowest)), lowest)

    def _last_psns(self) -> NDArray[np.int64]:
        """Return each direction's last PSN. A final READ takes one PSN for each response.

        With no sign of the MTU, it is taken to have as many responses as it can.
        """
        highest, peers, tracks = self._requests["highest"], self._directions["peer"], self._tracks
        is_answered = self._directions["responses"][peers] != 0
        answered = np.where(is_answered, _near(self._responses["highest"][peers], highest), 0)
        read = _near(tracks["read_psn"], highest)
        mtu = np.where(
            tracks["mtu"], tracks["mtu"], np.where(answered >= read, n.LARGEST_MTU, n.SMALLEST_MTU)
        )
        read_end = np.where(tracks["read_psn"], read + (tracks["read_length"] - 1) // mtu, 0)
        return np.asarray(np.maximum(np.maximum(highest, answered), read_end))

    def _datagrams(self) -> NDArray[np.int64]:
        """Count the packets of each datagram QP, which has one sequence for all its destinations."""
        counts = np.zeros(len(self._directions), np.int64)
        rows = np.flatnonzero(self._directions["source_qp"] >= 0)
        senders = self._directions[["source_high", "source_low", "source_qp"]][rows]
        _, members = np.unique(senders, return_inverse=True)
        counts[rows] = np.bincount(members, self._tracks["seen"][rows])[members]
        return counts

    def _askers(self) -> NDArray[np.int64]:
        """Return the direction whose requests each direction answers, or 0.

        QPs that run in step cannot be paired, but any of them that ends on the same PSN has the same span.
        """
        directions = self._directions
        askers: NDArray[np.int64] = directions["peer"].astype(np.int64)
        ending_at = {
            (directions["route"][each], self._ends[each] & constants.COUNTER_MASK): each
            for each in np.flatnonzero((askers == 0) & (directions["requests"] != 0)).tolist()
        }
        on_route = {route: each for (route, _), each in ending_at.items()}
        for each in np.flatnonzero((askers == 0) & (directions["responses"] != 0)):
            route, last = (
                directions["route_back"][each],
                self._responses["highest"][each] & constants.COUNTER_MASK,
            )
            askers[each] = ending_at.get((route, last)) or on_route.get(route, 0)
        return askers

    def fill(self, counters: NDArray[np.int64]) -> None:
        roles, keys = counters[:, constants.ROLE], counters[:, constants.KEY]
        counters[:, constants.STRIDE] = self._table[roles, np.minimum(keys, self._table.shape[1] - 1)]
        starting = np.flatnonzero(roles == constants.STARTING_PSN)
        counters[starting, constants.STRIDE] = [self._starting.get(key, 0) for key in keys[starting].tolist()]
        counters[:, constants.STRIDE] &= constants.COUNTER_MASK
