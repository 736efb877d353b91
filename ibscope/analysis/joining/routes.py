"""Names the joined flows, lists the points along each, and finds a ring among their hosts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ibscope.analysis.host_rings import cycles
from ibscope.analysis.joining import constants as col
from ibscope.analysis.joining.captures import Capture
from ibscope.analysis.joining.paths import Paths
from ibscope.analysis.joining.results import Route


class Routes:
    """The joined flows. `ends` has their endpoints, and `is_back` marks paths from the second end."""

    def __init__(self, captures: Sequence[Capture], paths: Paths) -> None:
        self._paths = paths
        self._names = [each.name for each in captures]
        self.ends: dict[int, tuple[Any, Any]] = {}
        sources = np.zeros(paths.flow_count + 1, np.int64)  # of each flow's first end
        is_named = np.arange(paths.flow_count + 1) == 0
        for needs_both in (True, False):  # a point that saw both directions knows both QPs
            for capture, ids, path_of in zip(captures, paths.flow_ids, paths.path_of, strict=True):
                numbers = np.flatnonzero(capture.flow_of)
                numbers = numbers[np.argsort(capture.sketch.directions[numbers, col.FIRST_FRAME])]
                own, firsts, sizes = np.unique(
                    capture.flow_of[numbers], return_index=True, return_counts=True
                )
                is_new = ~is_named[ids[own]] & (sizes > needs_both)
                own, firsts = own[is_new], numbers[firsts[is_new]]
                for flow, each in zip(ids[own].tolist(), capture.flows.identities(own), strict=True):
                    self.ends[flow] = each["a"], each["b"]
                sources[ids[own]], is_named[ids[own]] = paths.directions[path_of[firsts], col.SOURCE], True
        self.is_back = paths.directions[:, col.SOURCE] != sources[paths.flow_of]

    def connection(self, flow: int) -> str | None:
        return "{} ↔ {}".format(*self.ends[flow]) if flow in self.ends else None

    def hosts(self, path: int) -> tuple[str, str]:
        """Return the addresses of a path's sender and receiver."""
        a, b = (end.address for end in self.ends[int(self._paths.flow_of[path])])
        a, b = (f"LID {each}" if each.isdigit() else each for each in (a, b))
        return (b, a) if self.is_back[path] else (a, b)

    def points(self) -> dict[int, list[int]]:
        """Return the points along each flow's longest path, starting at the flow's first end."""
        paths = self._paths
        chosen = np.lexsort((self.is_back, -paths.lengths, paths.flow_of))
        chosen = chosen[np.unique(paths.flow_of[chosen], return_index=True)[1]]
        columns = (
            each[chosen].tolist() for each in (paths.flow_of, paths.order, paths.lengths, self.is_back)
        )
        return {
            flow: order[:length][:: -1 if is_back else 1]
            for flow, order, length, is_back in zip(*columns, strict=True)
        }

    def listed(self) -> list[Route]:
        return [
            Route(
                flow=flow,
                connection=self.connection(flow) or "",
                points=tuple(self._names[at] for at in points),
            )
            for flow, points in self.points().items()
        ]

    def ring(self) -> list[str]:
        """Return the hosts in order if they all form one ring, and otherwise an empty list."""
        directions = self._paths.directions
        pairs, firsts, members = np.unique(
            directions[:, col.SOURCE] ^ directions[:, col.DESTINATION] >> 1,
            return_index=True,
            return_inverse=True,
        )
        sizes = np.bincount(members, directions[:, col.BYTES], len(pairs))
        sent = dict(zip(map(self.hosts, firsts.tolist()), sizes.tolist(), strict=True))
        ring = next(cycles(sent), [])
        if len(ring) != len({sender for sender, _ in sent}) or not ring:
            return []
        first = ring.index(min(ring))
        return ring[first:] + ring[:first]
