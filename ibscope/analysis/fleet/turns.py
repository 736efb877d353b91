"""Times how each host's sending follows its receiving. One capture's clock is enough for that."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ibscope.analysis.arrays import RecordTable
from ibscope.analysis.fleet.summary import Turns, ends_of
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.latencies import Latencies

_MOST_RELAYS = 4096


class TurnTimer:
    """Times each host's turns between the peer that sent it most and the peer that it sent most."""

    def __init__(self) -> None:
        self._relays: dict[tuple[str, str, str], int] = {}
        self._times = Latencies()  # a relay's holds are under twice its number, and its waits under the next

    def follow(self, steps: RecordTable, directions: RecordTable) -> None:
        rows = np.flatnonzero(
            (steps["payload"] > 0) & (steps["flags"] & (state.IS_REPEAT | state.IS_COPY) == 0)
        )
        if not len(rows):
            return
        serials, times = steps["direction"][rows], steps["time"][rows]
        payloads = np.bincount(serials, steps["payload"][rows])
        used = np.flatnonzero(payloads)
        ends = ends_of(directions[used])
        volumes: Counter[tuple[str, str]] = Counter()
        numbers: dict[tuple[str, str], int] = {}
        route_of = np.zeros(len(payloads), np.int64)
        for serial, route in zip(used.tolist(), ends, strict=True):
            volumes[route] += payloads[serial]
            route_of[serial] = numbers.setdefault(route, len(numbers))
        ascending = sorted(volumes, key=volumes.__getitem__)
        after, before = dict(ascending), {receiver: sender for sender, receiver in ascending}
        relays = [
            (before[host], host, after[host])
            for host in after
            if before.get(host, after[host]) != after[host]
        ]
        if not relays:
            return
        routes = route_of[serials]
        order = np.argsort(routes, kind="stable")
        rows_of = np.split(order, np.cumsum(np.bincount(routes))[:-1])
        for relay in relays:
            if relay in self._relays or len(self._relays) < _MOST_RELAYS:
                both = np.sort(np.concatenate([rows_of[numbers[relay[:2]]], rows_of[numbers[relay[1:]]]]))
                is_in = routes[both] == numbers[relay[:2]]
                changes = np.flatnonzero(is_in[1:] != is_in[:-1])
                gaps = np.maximum(times[both[changes + 1]] - times[both[changes]], 0)
                self._times.add(
                    2 * self._relays.setdefault(relay, len(self._relays)) + is_in[changes + 1], gaps
                )

    def turns(self) -> Iterator[Turns]:
        measured = quartiles(self._times)
        for relay, number in self._relays.items():
            if 2 * number in measured and 2 * number + 1 in measured:
                (count, holds), (_, waits) = measured[2 * number], measured[2 * number + 1]
                yield Turns(*relay, count, holds, waits[1])


def quartiles(latencies: Latencies) -> dict[int, tuple[int, list[int]]]:
    """Return, for each owner, its number of samples and their three quartiles."""
    owners, values, counts = latencies.samples()
    order = np.lexsort((values, owners))
    owners, values, ranks = owners[order], values[order], np.cumsum(counts[order])
    lasts = np.flatnonzero(np.diff(owners, append=-1))
    totals = np.diff(ranks[lasts], prepend=0)
    wanted = (ranks[lasts] - totals)[:, None] + np.ceil(totals[:, None] * np.array([0.25, 0.5, 0.75]))
    found = zip(totals.tolist(), values[np.searchsorted(ranks, wanted)].tolist(), strict=True)
    return dict(zip(owners[lasts].tolist(), found, strict=True))
