"""Notes when each message of a capture begins and ends, up to a limit."""

from typing import Any

import numpy as np

from ibscope.analysis.arrays import RecordTable
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.tables import distinct, joined
from ibscope.wire.opcodes import OPCODES
from ibscope.wire.psn import PSN_COUNT

MOST_PACKETS = 1 << 17  # that begin or end a message

_BEGINS, _ENDS = 1, 2
_PLACE = np.zeros(1 << 16, np.uint8)
for _value, _opcode in OPCODES.items():
    _PLACE[_value] = _opcode.carries_payload * (
        _BEGINS * _opcode.begins_message | _ENDS * _opcode.ends_message
    )
_IS_BOUNDARY = _PLACE != 0
_LEFT_OUT = state.IS_REPEAT | state.IS_COPY | state.UNTRUSTED | state.LOOSE
_COLUMNS = ("direction", "frame", "psn", "start", "end", "packets", "payload", "bytes")


class MessageLog:
    """Takes the tracker's blocks. Unless `is_eager`, it rests until the capture has three hosts."""

    def __init__(self, is_eager: bool = False) -> None:
        self._is_awake = is_eager
        self._directions_seen = 0
        self._blocks: list[RecordTable] = []
        self._room = MOST_PACKETS

    @property
    def is_full(self) -> bool:
        return not self._room

    def follow(self, steps: RecordTable, directions: RecordTable) -> None:
        if not self._is_awake and len(directions) > self._directions_seen:
            self._directions_seen = len(directions)
            used = directions["first_frame"] != 0
            ends = np.concatenate([directions["source_low"][used], directions["destination_low"][used]])
            self._is_awake = len(distinct(ends)) > 2
        if self._is_awake and self._room and len(steps):
            kept = steps.take(np.flatnonzero(_IS_BOUNDARY.take(steps["opcode"])))
            kept = kept.compress((kept["flags"] & _LEFT_OUT == 0) & (kept["payload"] > 0))[: self._room]
            self._room -= len(kept)
            self._blocks += [kept] * bool(len(kept))

    def messages(self) -> Any:
        """Return a table of the messages whose first and last packets were both seen, by direction."""
        if not self._blocks:
            return np.zeros(0, [(name, np.int64) for name in _COLUMNS])
        rows = joined(self._blocks)
        rows = rows.take(np.argsort(rows["direction"], kind="stable"))
        place, direction = _PLACE[rows["opcode"]], rows["direction"]
        is_closed = (place[:-1] == _BEGINS) & (place[1:] == _ENDS) & (direction[:-1] == direction[1:])
        is_closed = np.append(is_closed, False)
        firsts = np.flatnonzero(is_closed | (place == _BEGINS | _ENDS))
        first, last = rows.take(firsts), rows.take(firsts + is_closed[firsts])
        before_last = (last["psn"].astype(np.int64) - first["psn"]) % PSN_COUNT
        found = np.empty(len(firsts), [(name, np.int64) for name in _COLUMNS])
        for name in ("direction", "frame", "psn"):
            found[name] = first[name]
        found["start"], found["end"], found["packets"] = first["time"], last["time"], before_last + 1
        found["payload"] = before_last * first["payload"] + last["payload"]
        found["bytes"] = found["payload"] + found["packets"] * (last["length"] - last["payload"])
        return found.compress((before_last < PSN_COUNT // 2) & (found["end"] >= found["start"]))
