"""Feeds blocks of steps to the loop in gaps.py, and keeps its tables."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ibscope.analysis.performance import gaps, records
from ibscope.analysis.performance.pause_clocks import PauseClocks
from ibscope.analysis.threads import in_background
from ibscope.analysis.tracking.flows import addresses
from ibscope.analysis.tracking.tables import new_table, with_rows
from ibscope.analysis.tracking.tracker import Tracker
from ibscope.wire import numbers as n

STANDARD_SPEEDS = tuple(gigabits * 10**9 for gigabits in (10, 25, 40, 50, 100, 200, 400, 800))
_ETHERNET_FRAMING = 24  # bytes of preamble, FCS and gap between frames
_SAMPLED_STEPS = 4096  # of each block but the first, for the link speed
_SHORT_CAPTURE = 256  # steps whose mean rate stands in, where no host sends two whole trains
_BY_DIRECTION = {"flows": records.Account, "paces": records.Pace, "reactions": records.Reaction}
_BY_HOST = {"hosts": records.Account, "fan_ins": records.FanIn}
_BY_HOST_AND_WAY = {"loads": records.Load, "trains": records.Train}  # what it sends, then what it receives


def _mean_rate(steps: Any) -> int:
    elapsed = int(steps["time"][-1] - steps["time"][0])
    return 8 * 10**9 * int(steps["length"][:-1].sum()) // elapsed if elapsed > 0 else 0


class Meter:
    """Its memory grows with directions and hosts, and not with packets."""

    def __init__(self, link_speed: int | None) -> None:
        self.given_speed = link_speed
        self.pauses = PauseClocks()
        self.hosts: dict[str, int] = {}  # each address's row
        self.tables: dict[str, Any] = {
            name: new_table(record) for name, record in (_BY_DIRECTION | _BY_HOST | _BY_HOST_AND_WAY).items()
        }
        self._directions = 1
        self._framing = 0
        self._fastest = 0
        self._running: Callable[[], None] | None = None

    @property
    def link_speed(self) -> int:
        """As given, or the slowest that carries the traffic. Timestamps err, so a little more may pass."""
        fitting = (each for each in STANDARD_SPEEDS if 1.1 * each >= self._fastest)
        return self.given_speed or next(fitting, STANDARD_SPEEDS[-1])

    def follow(self, steps: Any, tracker: Tracker) -> None:
        """Start on a block that the tracker has just followed. Call `wait` before reading the tables."""
        self.wait()
        if not len(steps):
            return
        sampled = min(len(steps), _SAMPLED_STEPS) if self.hosts else len(steps)
        peers = tracker.followed_peers
        directions, markings = tracker.table.directions[: len(peers)], tracker.transport.tracks["marking"]
        if len(directions) > self._directions:
            self._add_directions(directions[self._directions :])
        if not self.given_speed:
            paces, trains = self.tables["paces"], self.tables["trains"]
            rate = gaps.fastest_train(steps, sampled, paces, trains, self._framing)
            self._fastest = max(self._fastest, rate) or _mean_rate(steps[:_SHORT_CAPTURE])
            trains[:] = 0  # the next sample does not continue this one
        pauses = self.pauses.read(steps, directions, markings, self.link_speed)
        self._running = in_background(
            partial(gaps.follow, steps, peers, self.tables, pauses, self.link_speed, self._framing)
        )

    def wait(self) -> None:
        if self._running:
            self._running()
            self._running = None

    def _add_directions(self, new: Any) -> None:
        first, known_hosts = self._directions, len(self.hosts)
        self._directions += len(new)
        if (new["carrier"] >= n.ROCE_V1).any():
            self._framing = _ETHERNET_FRAMING
        for name in _BY_DIRECTION:
            self.tables[name] = with_rows(self.tables[name], first, self._directions)
        _, firsts, routes = np.unique(new["route"], return_index=True, return_inverse=True)
        # A route's hash changes from run to run, so hosts are numbered in the order of their directions.
        examples, routes = np.unique(firsts[routes], return_inverse=True)
        for column, end in (("sender", "source"), ("receiver", "destination")):
            names = (each.removeprefix("::ffff:") for each in addresses(new[examples], end))
            rows = np.array([self.hosts.setdefault(name, len(self.hosts)) for name in names])
            self.tables["paces"][column][first : self._directions] = rows[routes]
        for names_of_tables, each in ((_BY_HOST, 1), (_BY_HOST_AND_WAY, 2)):
            for name in names_of_tables:
                self.tables[name] = with_rows(self.tables[name], each * known_hosts, each * len(self.hosts))
