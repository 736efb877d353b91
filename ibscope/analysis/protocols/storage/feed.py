"""Turns a batch into what the timeline takes."""

from typing import Any

import numpy as np

from ibscope.analysis.arrays import Integers, RecordTable
from ibscope.analysis.protocols.storage import constants as event
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking import records
from ibscope.analysis.tracking.tables import new_table
from ibscope.decode import constants as slot
from ibscope.decode import kinds, registry
from ibscope.decode.batch import Batch
from ibscope.decode.dispatch.catalog import protocols
from ibscope.decode.headers import read_columns
from ibscope.decode.protocols.common.storage import Storage
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_COUNT

# RC's opcodes, which stand for iWARP's messages
_SEND_MIDDLE, _SEND, _WRITE_FIRST, _WRITE_MIDDLE, _READ, _READ_RESPONSE = 0x01, 0x04, 0x06, 0x07, 0x0C, 0x0E


def _signed(values: Any) -> Integers:
    return np.asarray(values, np.uint64).view(np.int64)


def said_in(batch: Batch) -> Integers:
    """Return a batch's storage events, with row numbers as frames. Each buffer follows its command."""
    parts = [np.empty((0, event.WIDTH), np.int64)]
    for number in np.flatnonzero(np.bincount(batch.upper_protocols)).tolist():
        if isinstance(protocol := protocols()[number], Storage):
            commands, buffers, completions = protocol.exchanges(batch)
            operations = _signed(commands.operations) | number << event.OPERATION_BITS
            for kind, rows, *columns in (
                (event.COMMAND, commands.rows, commands.tags, operations, 0, commands.sizes),
                (event.BUFFER, *buffers),
                (event.COMPLETION, *completions, 0, 0),
            ):
                parts.append(part := np.empty((len(rows), event.WIDTH), np.int64))
                part[:, event.FRAME], part[:, event.KIND] = rows, kind
                for column, values in enumerate(columns, event.TAG):
                    part[:, column] = _signed(values)
    said = np.concatenate(parts)
    frames = said[:, event.FRAME]
    has_several = np.bincount(frames[said[:, event.KIND] == event.COMMAND]).max(initial=0) > 1
    order = np.lexsort((said[:, event.TAG], frames)) if has_several else np.argsort(frames, kind="stable")
    return said.take(order, axis=0)


class IwarpSteps:
    """Turns iWARP messages into RC's steps. Stream n's two directions are 2n + 2 and 2n + 3."""

    def __init__(self) -> None:
        self.streams: set[int] = set()  # those with storage
        self.cut_streams: set[int] = set()  # a segment that is cut short hides its later FPDUs
        self._is_writing: set[int] = set()
        self._reads: dict[int, list[int]] = {}  # by who asks: how many it has, and how many were answered

    def peers(self) -> Integers:
        return np.arange(2 * max(self.streams) + 4, dtype=np.int32) ^ 1

    def steps(self, batch: Batch) -> RecordTable:
        facts = batch.facts
        among = np.isin(facts[:, slot.TCP_STREAM], list(self.streams)) & (facts[:, slot.TCP] != 0)
        self.cut_streams.update(np.unique(facts[among & (facts[:, slot.CUT] != 0), slot.TCP_STREAM]).tolist())
        rows, statuses = registry.field("mpa.crc.status").column(batch)
        among[rows[statuses == slot.BAD]] = False
        segments: list[tuple[int, int, int, tuple[int, ...]]] = []
        for kind, names in (
            (kinds.DDP_TAGGED, "opcode last stag offset"),
            (kinds.READ_REQUEST, "source_stag source_offset"),
            (kinds.DDP_UNTAGGED, "opcode message_offset"),
        ):
            found, columns = read_columns(batch, kind, names, among)
            values = zip(*(each.tolist() for each in columns), strict=True)
            segments += zip(
                batch.spans[found, slot.ROW].tolist(),
                found.tolist(),
                [kind] * len(found),
                values,
                strict=True,
            )
        directions = 2 * facts[:, slot.TCP_STREAM] + 2 + (facts[:, slot.TCP_NOTE] & slot.FROM_SECOND != 0)
        sides = directions.tolist()
        made = [
            (row, *step)
            for row, _, kind, values in sorted(segments)
            if (step := self._step(sides[row], kind, values))
        ]
        steps = new_table(records.Step, len(made))
        if made:
            places, steps["opcode"], steps["psn"], steps["key"], addresses = zip(*made, strict=True)
            rows, steps["address"] = np.array(places), np.array(addresses, np.uint64)
            steps["frame"], steps["time"], steps["direction"] = (
                batch.numbers[rows],
                batch.times[rows],
                directions[rows],
            )
            steps["flags"] = state.HAS_HEADERS
        return steps

    def _step(self, direction: int, kind: int, values: tuple[int, ...]) -> tuple[int, ...] | None:
        if kind == kinds.DDP_UNTAGGED:
            is_send = n.RDMAP_SEND <= values[0] < n.RDMAP_TERMINATE
            return (_SEND_MIDDLE if values[1] else _SEND, 0, 0, 0) if is_send else None
        if kind == kinds.READ_REQUEST:
            counts = self._reads.setdefault(direction, [0, 0])
            counts[0] += 1
            return _READ, counts[0] % PSN_COUNT, *values
        opcode, is_last, key, address = values
        if opcode == n.RDMAP_READ_RESPONSE:
            counts = self._reads.setdefault(direction ^ 1, [0, 0])
            if counts[1] == counts[0]:
                return None
            counts[1] += is_last
            return _READ_RESPONSE, (counts[1] + (not is_last)) % PSN_COUNT, 0, 0
        goes_on = direction in self._is_writing
        (self._is_writing.discard if is_last else self._is_writing.add)(direction)
        return _WRITE_MIDDLE if goes_on else _WRITE_FIRST, 0, key, address
