"""One flow's packets, with its connection set-up, and which of them answers which."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ibscope import limits
from ibscope.analysis.arrays import Integers, RecordTable
from ibscope.analysis.messages import signs as sign
from ibscope.analysis.session.jobs import Work
from ibscope.analysis.session.ledger import ENTRY, taken
from ibscope.analysis.session.outcome import Outcome
from ibscope.analysis.tracking.handshakes import Connection
from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.decode.batch import Mask
from ibscope.decode.layouts import OPCODE_TABLE
from ibscope.wire import numbers as n
from ibscope.wire.psn import psn_distance

_CM_REQ, _CM_DREQ = 1, kinds.CM_DREQ - kinds.CM_REQ + 1


@dataclass(eq=False)
class Trace:
    """One flow's packets. A flow with more than the limit is traced around one of them."""

    outcome: Outcome
    flow: int
    frames: Integers
    entries: RecordTable
    from_b: Mask
    earlier: int  # packets that are left out
    later: int

    def __len__(self) -> int:
        return len(self.frames)

    @cached_property
    def is_tcp(self) -> bool:
        return bool((self.entries["owner"] < 0).any())

    @cached_property
    def verbs(self) -> Integers:
        return np.asarray(sign.VERBS[self.entries["opcode"]] * (self.entries["owner"] > 0))

    @cached_property
    def is_datagram(self) -> Mask:
        return np.asarray(OPCODE_TABLE[self.entries["opcode"], slot.OPCODE_DATAGRAM] != 0)

    @cached_property
    def is_mad(self) -> Mask:
        return np.asarray((self.entries["signs"] & sign.SETUP != 0) & (self.entries["owner"] > 0))

    @cached_property
    def is_request(self) -> Mask:
        return (self.verbs > n.VERB_UNKNOWN) & (self.verbs < n.VERB_READ_RESPONSE) & ~self.is_datagram

    @cached_property
    def is_response(self) -> Mask:
        return np.asarray((self.verbs == n.VERB_READ_RESPONSE) | (self.verbs == n.VERB_ACKNOWLEDGE))

    def busier_end(self) -> bool:
        """Return whether b, rather than a, asks for the most."""
        weights = self.entries["payload"] if self.is_tcp else self.is_request | self.is_datagram
        return bool(weights[self.from_b].sum() > weights[~self.from_b].sum())

    def dialogue(self, of_b: bool) -> Integers:
        """Return the positions of one end's requests and of their responses."""
        return np.flatnonzero(np.where(self.from_b == of_b, self.is_request, self.is_response))

    @cached_property
    def psns(self) -> Integers:
        """Each packet's PSN, unwrapped within its requester's sequence."""
        psns = self.entries["psn"].astype(np.int64)
        for positions in () if self.is_tcp else filter(len, map(self.dialogue, (False, True))):
            steps = psn_distance(psns[positions[1:]], psns[positions[:-1]])  # type: ignore[arg-type]
            psns[positions[1:]] = psns[positions[0]] + np.cumsum(steps)
        return psns

    def evidence(self) -> list[int]:
        """Return the frames that a finding names, here or in a part of the flow that is left out."""
        outcome = self.outcome
        own = {
            frame for each in outcome.diagnosis.findings if each.flow == self.flow for frame in each.frames
        }
        here = set(np.intersect1d(self.frames, outcome.evidence_frames).tolist())
        return sorted(here | {frame for frame in own - here if outcome.flow_of(frame) == self.flow})

    def position_of(self, frame: int) -> int:
        """Return the position of this frame, or else of the next one, or else of the last."""
        return min(int(np.searchsorted(self.frames, frame)), len(self) - 1)

    def counterpart(self, frame: int) -> int | None:
        """Return the frame that answers this one, or that it answers. MADs are left to `mads.py`."""
        at = self.position_of(frame)
        if at < 0 or self.frames[at] != frame:
            return None
        is_setup = self.entries["signs"] & sign.SETUP != 0
        if is_setup[at]:
            fitting, is_later = is_setup, not is_setup[:at].any()
        elif self.is_tcp:
            fitting, is_later = self._tcp_counterparts(at)
        else:
            fitting, is_later = self._transport_counterparts(at)
        found = np.flatnonzero(fitting & (self.from_b != self.from_b[at]))
        found = found[found > at][:1] if is_later else found[found < at][-1:]
        return int(self.frames[found[0]]) if len(found) else None

    def _transport_counterparts(self, at: int) -> tuple[Mask, bool]:
        psns, psn = self.psns, self.psns[at]
        if not self.is_response[at]:
            is_answer = self.is_response & self.is_request[at] & (psns >= psn)
            if self.verbs[at] in (n.VERB_READ, n.VERB_ATOMIC):  # a later answer does not stand for theirs
                is_answer &= psns == psn
            return is_answer, True
        asked = self.is_request & (self.from_b != self.from_b[at]) & (np.arange(len(self)) < at)
        if self.verbs[at] == n.VERB_READ_RESPONSE:
            reads = asked & (self.verbs == n.VERB_READ) & (psns <= psn)
            return reads & (psns == psns[reads].max(initial=-1)), False
        # A NAK can name a packet that has not passed here yet. It comes with the rewind.
        return self.is_request & (psns == psn), not (asked & (psns == psn)).any()

    def _tcp_counterparts(self, at: int) -> tuple[Mask, bool]:
        ends, acknowledged = self.entries["psn"], self.entries["detail"]
        own = np.flatnonzero(self.from_b[:at] == self.from_b[at])
        has_data = self.entries["payload"][at] or (len(own) and ends[own[-1]] != ends[at])
        if has_data:
            return (acknowledged - ends[at]).astype(np.int32) >= 0, True
        segments = np.flatnonzero((ends == acknowledged[at]) & (self.from_b != self.from_b[at]))
        return np.isin(np.arange(len(self)), segments[:1]), False


class _Setup:
    """Picks a connection's messages out of the management flow."""

    def __init__(self, outcome: Outcome, connection: Connection, serial: int) -> None:
        """`connection` is as the direction `serial` sees it."""
        request = outcome.entry(connection.request_frame)
        self._outcome = outcome
        self._connection = connection
        self._flow, self._active = outcome.flows_of(request)[0], outcome.sides_of(request)[0]
        self._active_is_b = bool(outcome.table.from_b()[serial]) == connection.is_from_active
        self._has_ended = self._is_reused = False

    def among(self, first: int, entries: RecordTable) -> tuple[list[int], list[bool]]:
        """Return the rows of the connection's CM messages among these entries, and whether b sent each."""
        connection, rows, sides = self._connection, [], []
        is_ours = (entries["detail"] == connection.active_id) | (entries["detail"] == connection.passive_id)
        for row in np.flatnonzero(is_ours & (entries["signs"] & sign.SETUP != 0)).tolist():
            entry = entries[row : row + 1]
            is_active = entry["detail"][0] == connection.active_id
            if connection.active_id == connection.passive_id or self._is_two_way:
                is_active = self._outcome.sides_of(entry)[0] == self._active
            expected = connection.active_id if is_active else connection.passive_id
            is_between = (
                self._outcome.flows_of(entry)[0] == self._flow and first + row >= connection.request_frame
            )
            if is_between and entry["detail"][0] == expected:
                self._is_reused |= self._has_ended and entry["syndrome"][0] == _CM_REQ
                self._has_ended |= entry["syndrome"][0] == _CM_DREQ
                if not self._is_reused:
                    rows.append(row)
                    sides.append(bool(is_active) == self._active_is_b)
        return rows, sides

    @cached_property
    def _is_two_way(self) -> bool:
        """Whether the management flow has two directions. On one host, QP1 talks to itself and has one."""
        return int(np.count_nonzero(self._outcome.table.of_direction == self._flow)) > 1


def traced(outcome: Outcome, flow: int, around: int = 0) -> Work[Trace]:
    connection_of = outcome.table.tracker.manager.connection_of
    directions = np.flatnonzero(outcome.table.of_direction == flow).tolist()
    setup = next(
        (_Setup(outcome, found, each) for each in directions if (found := connection_of(each))), None
    )
    parts: deque[tuple[Any, Any, Any]] = deque(
        [(np.empty(0, np.int64), np.empty(0, ENTRY), np.empty(0, bool))]
    )
    kept = earlier = later = 0
    for first, entries in outcome.ledger.blocks(outcome.count):
        is_own = outcome.flows_of(entries) == flow
        setup_rows, setup_sides = setup.among(first, entries) if setup else ([], [])
        is_own[setup_rows] = True
        rows = np.flatnonzero(is_own)
        while first <= around and parts and kept - len(parts[0][0]) >= limits.TRACE_PACKETS // 3:
            dropped = len(parts.popleft()[0])
            kept, earlier = kept - dropped, earlier + dropped
        room = max(limits.TRACE_PACKETS - kept, 0) if first > around else len(rows)
        own = taken(entries, rows)
        from_b = outcome.sides_of(own)
        from_b[np.searchsorted(rows, setup_rows)] = setup_sides
        if room and len(rows):
            parts.append((first + rows[:room], own[:room], from_b[:room]))
        kept, later = kept + len(rows[:room]), later + len(rows[room:])
        yield first / outcome.count
    frames, entries, from_b = map(np.concatenate, zip(*parts, strict=True))
    is_early = (entries["owner"] < 0) & (entries["signs"] & sign.OTHER != 0)
    if is_early.any() and not is_early.all():  # before MPA, only the ports say who sent a segment
        known = is_early.argmin()
        from_b[is_early] = (entries["syndrome"][is_early] != entries["syndrome"][known]) ^ from_b[known]
    return Trace(outcome, flow, frames, entries, from_b, earlier, later)
