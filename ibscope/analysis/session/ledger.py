"""Thirty-two bytes about each frame, in a temporary file. Ladders and graphs need no more than these."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ibscope.analysis.arrays import Integers, RecordTable
from ibscope.analysis.messages import signs as sign
from ibscope.analysis.messages.signs import signs_of
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.delivery_contexts import Sides
from ibscope.capture import constants as record
from ibscope.capture.spool import Spool
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds, registry, ultra_ethernet
from ibscope.decode.batch import Batch
from ibscope.wire import numbers as n
from ibscope.wire import offsets

ENTRY = np.dtype(
    [
        ("time", "i8"),
        ("owner", "i4"),  # its direction; or minus its TCP stream minus 1; or 0
        ("length", "u4"),
        ("payload", "u4"),
        ("psn", "u4"),  # on TCP, where the segment ends
        ("detail", "u4"),  # a RETH's length, a CM message's local ID, TCP's acknowledgement, or a PDC's side
        ("signs", "u2"),
        ("opcode", "u1"),
        # Or in a CM message, which it is, counted from 1 for REQ; on TCP, whether the higher port sent it.
        ("syndrome", "u1"),
    ]
)
_BLOCK = 1 << 16
_OTHER_BTHS = frozenset((kinds.OPA_9B_BTH, kinds.OPA_16B_BTH, kinds.MRC_BTH))


def taken(entries: RecordTable, rows: Any) -> RecordTable:
    """Return `entries[rows]`, faster than NumPy indexes records."""
    return np.asarray(entries.view(np.int64).reshape(-1, ENTRY.itemsize // 8)[rows].reshape(-1).view(ENTRY))


def _amend_other_fabrics(batch: Batch, entries: RecordTable) -> None:
    """Correct the entries for Omni-Path's longer PSNs, and note MRC's WRITEs and ACKs as RC's."""
    rows, psns = registry.field("psn").column(batch)
    entries["psn"][rows] = psns
    rows, opcodes = registry.field("mrc.opcode").column(batch)
    is_like_rc = (opcodes <= n.MRC_ACK) & (batch.facts[rows, slot.MRC] == slot.WHOLE_MRC)
    entries["opcode"][rows[is_like_rc & (batch.facts[rows, slot.BTH] != 0)]] &= 31


class Ledger:
    """An entry for each frame. One thread adds and marks entries; others may read up to `count`."""

    def __init__(self) -> None:
        self.count = 0
        self.first_time = self.last_time = record.NO_TIME
        self._spool = Spool()
        self._sides = Sides()

    def add(self, batch: Batch, directions: Integers, bad_crcs: Integers) -> Any:
        """Add an entry for each frame of the batch, and return the new entries."""
        facts, entries = batch.facts, np.zeros(len(batch), ENTRY)
        entries["time"], entries["length"] = batch.times, batch.inner_lengths
        entries["owner"], entries["signs"] = directions, signs_of(batch, bad_crcs)
        rows: Any = np.flatnonzero(facts[:, slot.BTH])
        starts = facts[rows, slot.BTH]
        entries["opcode"][rows] = gather.numbers(batch.data, starts, 0, 8)
        entries["psn"][rows] = gather.numbers(batch.data, starts, 8 * offsets.BTH_PSN, n.PSN_BITS)
        entries["payload"][rows] = facts[rows, slot.PAYLOAD_LENGTH]
        if batch.kinds & _OTHER_BTHS:
            _amend_other_fabrics(batch, entries)
        for column, name in (("syndrome", "aeth.syndrome"), ("detail", "reth.dmalen")):
            rows, values = registry.field(name).column(batch)
            entries[column][rows] = values
        for kind in batch.kinds.intersection(range(kinds.CM_REQ, kinds.CM_APR + 1)):
            spans = batch.spans[gather.find(batch.spans, kind, 4)]
            entries["detail"][spans[:, slot.ROW]] = gather.numbers(batch.data, spans[:, slot.START], 0, 32)
            entries["syndrome"][spans[:, slot.ROW]] = kind - kinds.CM_REQ + 1
        if batch.has_tcp:
            self._add_tcp(batch, entries)
        if kinds.UET in batch.kinds:
            rows = np.flatnonzero(entries["signs"] & sign.UET)
            entries["detail"][rows] = self._sides.of(batch)[rows]
            entries["payload"][rows] = ultra_ethernet.payload_sizes(batch)[rows]
        times = batch.times[batch.times != record.NO_TIME]
        if len(times):
            self.first_time = int(times.min() if self.first_time < 0 else times.min(initial=self.first_time))
            self.last_time = int(times.max(initial=self.last_time))
        self._spool.append(entries.view(np.uint8).data)
        self.count += len(entries)
        return entries

    def _add_tcp(self, batch: Batch, entries: RecordTable) -> None:
        facts = batch.facts
        rows = np.flatnonzero((facts[:, slot.TCP] != 0) & (facts[:, slot.BTH] == 0))
        entries["owner"][rows] = -1 - facts[rows, slot.TCP_STREAM]
        entries["psn"][rows] = facts[rows, slot.TCP_SEQUENCE] + facts[rows, slot.TCP_LENGTH]
        entries["detail"][rows] = facts[rows, slot.TCP_ACKNOWLEDGED]
        source, destination = (gather.numbers(batch.data, facts[rows, slot.TCP], at, 16) for at in (0, 16))
        entries["syndrome"][rows] = source > destination
        owners, sizes = registry.field("payload.len").column(batch)
        entries["payload"][rows] = np.bincount(owners, sizes, len(batch))[rows]

    def mark(self, steps: RecordTable) -> None:
        """Note which of these tracked steps were repeats or copies. A later call overrules this one."""
        frames, flags = steps["frame"], steps["flags"]
        edges = np.flatnonzero(np.diff(frames // _BLOCK, prepend=-1, append=-1))
        for start, stop in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
            first = int(frames[start])
            entries, rows = self.read(first, int(frames[stop - 1]) + 1), frames[start:stop] - first
            old = entries["signs"][rows]
            new = old & ~np.uint16(sign.REPEAT | sign.COPY)
            new[flags[start:stop] & state.IS_REPEAT != 0] |= sign.REPEAT
            new[flags[start:stop] & state.IS_COPY != 0] |= sign.COPY
            if (new != old).any():
                entries = entries.copy()
                entries["signs"][rows] = new
                self._spool.write(entries.view(np.uint8).data, (first - 1) * ENTRY.itemsize)

    def in_file_order(self, rows: Integers) -> "Ledger":
        """Return a ledger with each entry moved to its row in the file."""
        moved, entries = Ledger(), np.empty(self.count, ENTRY)
        for first, block in self.blocks(self.count):
            entries[rows[first - 1 : first - 1 + len(block)]] = block
        moved._spool.append(entries.view(np.uint8).data)
        moved.count, moved.first_time, moved.last_time = self.count, self.first_time, self.last_time
        return moved

    def read(self, first: int, stop: int) -> RecordTable:
        """Return the entries of the frames from `first` up to `stop`."""
        size = ENTRY.itemsize
        return np.frombuffer(self._spool.read((first - 1) * size, (stop - first) * size), ENTRY)

    def blocks(self, count: int) -> Iterator[tuple[int, RecordTable]]:
        """Return the first `count` entries, each block with its first frame's number."""
        for first in range(1, count + 1, _BLOCK):
            yield first, self.read(first, min(first + _BLOCK, count + 1))
