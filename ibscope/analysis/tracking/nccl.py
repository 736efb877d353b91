"""Knows NCCL's connections by how they behave, as they have neither a header nor CM.

A receiver WRITEs numbered entries into its sender's FIFO, each naming a buffer. A connection is NCCL's only
when two entries follow each other, and the other host then WRITEs to the very address and key in one.
A snapshot may cut an entry anywhere after the first byte of its number, which is the lowest.
"""

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.tracking.directions import DirectionTable
from ibscope.analysis.tracking.tables import keep_latest
from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds
from ibscope.decode.batch import Batch
from ibscope.decode.headers import read_columns
from ibscope.wire import nccl

WATCHED_FRAMES = 1 << 16  # of the capture, from a direction's first
MOST_BUFFERS = 4096  # that are named and not yet written to; and as many FIFOs

_RC_WRITE_ONLY = 0x0A


class NcclConnections:
    def __init__(self, table: DirectionTable) -> None:
        self.found: set[int] = set()  # directions
        self._table = table
        self._count = self._last_watched = 0
        self._expected: dict[tuple[int, nccl.Entry], tuple[int, int]] = {}  # a FIFO's next index and address
        self._buffers: dict[tuple[int, int, int], int] = {}  # who named it, by writer's route, key, address

    def read(self, batch: Batch, serials: Integers) -> None:
        directions = self._table.directions[: self._table.count]
        new, self._count = directions[self._count :], len(directions)
        if len(new):
            newest = int(new["first_frame"][new["connection"] == 0].max(initial=0))
            self._last_watched = max(self._last_watched, newest and newest + WATCHED_FRAMES)
        if kinds.RETH not in batch.kinds or batch.numbers[0] >= self._last_watched:
            return
        entries = self._entries(batch)
        if not (entries or self._buffers):
            return
        found, (addresses, keys) = read_columns(batch, kinds.RETH, "va r_key")
        rows = batch.spans[found, slot.ROW]
        named = [key for _, key, _ in self._buffers] + [each[3] for row in entries.values() for each in row]
        wanted = np.isin(rows, list(entries)) | np.isin(keys, np.array(named, np.uint64))
        owners = directions[serials[rows]]
        wanted &= (batch.numbers[rows] < owners["first_frame"] + WATCHED_FRAMES) & (owners["connection"] == 0)
        columns = (rows, serials[rows], owners["route"], owners["route_back"], keys, addresses)
        for row, serial, route, back, key, address in zip(
            *(column[wanted].tolist() for column in columns), strict=True
        ):
            if namer := self._buffers.pop((route, key, address), 0):
                self.found |= {serial, namer}
            for layout, index, bits, *buffer in entries.get(row, ()):
                if self._expected.get((serial, layout)) == (index, address):
                    keep_latest(self._buffers, (back, *buffer), serial, MOST_BUFFERS)
                following = (index + 1) % (1 << bits), address + nccl.ENTRIES_PER_SLOT * layout.size
                keep_latest(self._expected, (serial, layout), following, MOST_BUFFERS)

    def _entries(self, batch: Batch) -> dict[int, list[tuple[nccl.Entry, int, int, int, int]]]:
        """Return, by row, each reading as a FIFO entry: layout, index, captured bits, key and address."""
        facts, data, table = batch.facts, batch.data, batch.records.table
        lengths = np.ascontiguousarray(facts[:, slot.PAYLOAD_LENGTH])
        entries: dict[int, list[tuple[nccl.Entry, int, int, int, int]]] = {}
        for layout in nccl.ENTRIES:
            rows = np.flatnonzero(lengths == layout.size)
            rows = rows[gather.numbers(data, facts[rows, slot.PAYLOAD], 8 * layout.requests, 32) == 1 << 24]
            is_write = gather.numbers(data, facts[rows, slot.BTH], 0, 8) == _RC_WRITE_ONLY
            rows = rows[is_write & (facts[rows, slot.CUT] != slot.TRUNCATED) & (facts[rows, slot.BTH] != 0)]
            rows = rows[facts[rows, slot.PAYLOAD] != 0]
            captured = table[rows, record.START] + table[rows, record.CAPTURED] - facts[rows, slot.PAYLOAD]
            rows, captured = rows[captured > layout.number], captured[captured > layout.number]
            widths = 8 * np.minimum(captured - layout.number, 8)
            keys, addresses = (
                gather.numbers(data, facts[rows, slot.PAYLOAD], 8 * at, bits).byteswap()
                >> np.uint64(64 - bits)
                for at, bits in ((layout.key, 32), (0, 64))
            )
            starts = facts[rows, slot.PAYLOAD] + layout.number
            for row, start, width, key, address in zip(
                *(each.tolist() for each in (rows, starts, widths, keys, addresses)), strict=True
            ):
                index = int.from_bytes(data[start : start + width // 8], "little")
                entries.setdefault(row, []).append((layout, index, width, key, address))
        return entries
