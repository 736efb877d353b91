"""Sums closed commands by connection and operation, in memory that does not grow with them."""

import math
from collections import namedtuple
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.protocols.storage import constants as event
from ibscope.analysis.protocols.storage.timeline import COLUMNS
from ibscope.analysis.tracking.latencies import Latencies
from ibscope.analysis.tracking.tallies import Tallies
from ibscope.decode.dispatch.catalog import protocols
from ibscope.decode.protocols.common.storage import Storage

Closed: Any = cast(Any, namedtuple)("Closed", COLUMNS)
NOTEWORTHY_NS = 20_000_000  # nothing quicker is ever called slow
_SLOWEST = 10


def protocol_of(operation: int) -> tuple[Storage, int]:
    protocol = protocols()[operation >> event.OPERATION_BITS]
    assert isinstance(protocol, Storage)
    return protocol, operation & (1 << event.OPERATION_BITS) - 1


def frames_of(command: Any) -> list[int]:
    return sorted({command.start, command.first, command.last, command.end} - {0})


def _each(rows: Integers) -> Iterator[Any]:
    return map(Closed._make, rows[np.argsort(rows[:, COLUMNS.index("start")])].tolist())


class Totals:
    """Sums of closed commands. An owner is a direction, below 0 on iWARP.

    A series is one owner's commands of one operation.
    """

    def __init__(self, is_itemised: bool) -> None:
        self.series: dict[tuple[int, int], int] = {}
        self.sums = np.zeros((0, 3), np.int64)  # by series: commands, bytes and failures
        self.latencies = Latencies(), Latencies(), Latencies()  # in all, on the fabric, at the target
        self.tallies = Tallies()
        self._is_itemised = is_itemised
        self._listed: list[Integers] = [np.empty((0, len(COLUMNS)), np.int64)]

    @property
    def listed(self) -> list[Any]:
        """Every command in order, or else the slowest."""
        commands = list(_each(np.concatenate(self._listed)))
        return commands if self._is_itemised else sorted(commands, key=lambda each: -each.total)

    def add(self, rows: Integers) -> None:
        if not len(rows):
            return
        if self._is_itemised:
            self._listed.append(rows)
        is_done = Closed(*rows.T).end != 0
        for command in _each(rows[~is_done]):
            self._note("open", command, command.operation)
        rows = rows[is_done]
        done = Closed(*rows.T)
        keys, members = np.unique(done.owner << 32 | done.operation, return_inverse=True)
        pairs = [divmod(key, 1 << 32) for key in keys.tolist()]
        series = np.array([self.series.setdefault(pair, len(self.series)) for pair in pairs], np.int64)[
            members
        ]
        self.sums = np.concatenate([self.sums, np.zeros((len(self.series) - len(self.sums), 3), np.int64)])
        np.add.at(self.sums[:, 0], series, 1)
        np.add.at(self.sums[:, 1], series, done.size)
        for latencies, values in zip(
            self.latencies, (done.total, done.fabric, done.total - done.fabric), strict=True
        ):
            latencies.add(series, values)
        for command in _each(rows[done.status != 0]):
            protocol, operation = protocol_of(command.operation)
            if not protocol.is_routine(operation, command.status):
                self.sums[self.series[command.owner, command.operation], 2] += 1
                self._note("failed", command, (command.operation, command.status))
        waits = np.array(
            [protocol.may_wait(code) for protocol, code in (protocol_of(each) for _, each in pairs)], bool
        )[members]
        for command in _each(rows[~waits & (done.total >= NOTEWORTHY_NS)]):
            self._note("slow", command, (command.operation, int(16 * math.log2(command.total))))
        if not self._is_itemised:
            self._keep_slowest(rows[~waits])

    def _note(self, kind: str, command: Any, detail: object) -> None:
        """Tally a command. `stalled` gets its whole time, and `bytes` the fabric's share of that time."""
        tally = self.tallies.tally(kind, command.owner, detail, command)
        tally.add((command.start, command.end), 1, command.total, command.fabric)

    def _keep_slowest(self, rows: Integers) -> None:
        rows = np.concatenate([*self._listed, rows])
        totals = Closed(*rows.T).total
        if len(rows) > _SLOWEST:
            rows = rows[totals >= np.partition(totals, -_SLOWEST)[-_SLOWEST]]
        columns = Closed(*rows.T)
        self._listed = [rows[np.lexsort((columns.start, -columns.total))[:_SLOWEST]]]
