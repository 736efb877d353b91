"""The hot loop that tells what became of a packet that went missing, from what its sender did next.

If the sender went back for it, it was lost. If it was acknowledged and never sent again, it arrived and
the sniffer missed it. Anything else stays open, for segments.py to weigh.
"""

from typing import Any

import cython
import numpy as np

if not cython.compiled:
    from ibscope.analysis.joining import constants as col
    from ibscope.native import Flag, Longs, i64, longs_of, serial_distance
    from ibscope.wire.psn import PSN_MASK, unwrap_sequence

_TURN = cython.declare(i64, 1 << 32)


class LossOutcomes:
    def __init__(self, paths: Any, stops: Any, legs: Any, lines: Any, capacity: int) -> None:
        """Make room for `capacity` missing packets, a power of 2. Past it, the oldest are judged early."""
        names = np.zeros(capacity + col.PROBES, np.int64)
        suspects = np.zeros((len(names), col.SUSPECT_WIDTH), np.int64)
        self.owned = paths, stops, legs, lines, names, suspects
        self.paths, self.stops, self.legs = longs_of(paths), longs_of(stops), longs_of(legs)
        self.lines, self.names, self.suspects = longs_of(lines), longs_of(names), longs_of(suspects)
        self.capacity, self.line_width = capacity, lines.shape[1]

    def follow(
        self, path: i64, sequence: i64, about: i64, time: i64, leg: i64, blind: i64, line: i64
    ) -> None:
        """Take the next transmission. `leg` is where it went missing, or -1 if it did not."""
        paths: Longs = self.paths
        own: i64 = path * col.PATH_WIDTH
        kind: i64 = about & col.KIND
        was_missing: Flag = False
        name: i64 = 0
        if kind != col.REQUEST and kind != col.LOOSE:
            self._answer(own, sequence, kind)
        if kind <= col.RESPONSE:
            sequence = paths[own + col.LATEST + kind] = _unwrapped(sequence, paths[own + col.LATEST + kind])
            name = (2 * path + kind + 1) * _TURN + sequence % _TURN
            index: i64 = self._find(name) if paths[own + col.SUSPECTS] else -1
            was_missing = index >= 0
            if not about & col.REPEAT:
                paths[own + col.UNEXPLAINED] = False
            if was_missing:
                is_cause: Flag = about & col.REWIND != 0 or paths[own + col.UNEXPLAINED] != 0
                fate: i64 = col.LOST if is_cause else col.OPEN
                if kind == col.REQUEST and paths[own + col.ACKNOWLEDGED] >= sequence:
                    was_repeat: i64 = (
                        self.suspects[index * col.SUSPECT_WIDTH + col.SUSPECT_ABOUT] & col.REPEAT
                    )
                    fate = col.OPEN if was_repeat else col.ARRIVED
                self._settle(self.suspects, index * col.SUSPECT_WIDTH, fate)
                self.names[index] = 0
                paths[own + col.SUSPECTS] -= 1
                paths[own + col.UNEXPLAINED] = False
            elif about & col.REWIND:
                self._go_back(own, sequence, kind)
            elif paths[own + col.UNEXPLAINED]:
                paths[own + col.CHANCES] += 1
        if leg < 0:
            return
        table: Longs = paths
        at: i64 = own + col.ACK_SUSPECT
        if kind <= col.RESPONSE:
            table, at = self.suspects, self._room(name) * col.SUSPECT_WIDTH
            paths[own + col.SUSPECTS] += 1
        elif table[at + col.LEG]:
            self._settle(table, at, col.OPEN)
        table[at + col.SUSPECT_PATH], table[at + col.SEQUENCE] = path, sequence
        table[at + col.LEG], table[at + col.BLIND], table[at + col.LINE] = leg + 1, blind, line
        table[at + col.SUSPECT_ABOUT], table[at + col.SINCE] = about, time
        table[at + col.WAS_MISSING] = was_missing

    def _answer(self, own: i64, sequence: i64, kind: i64) -> None:
        paths: Longs = self.paths
        if paths[own + col.ACK_SUSPECT + col.LEG]:  # this one makes up for it
            self._settle(paths, own + col.ACK_SUSPECT, col.OPEN)
        peer: i64 = paths[own + col.PEER] * col.PATH_WIDTH
        if peer < 0 or not paths[peer + col.LATEST]:
            return
        paths[peer + col.ACKNOWLEDGED] = _unwrapped(sequence, paths[peer + col.LATEST]) - (kind == col.NAK)
        paths[peer + col.WAS_NAKED] = kind >= col.NAK

    def _go_back(self, own: i64, sequence: i64, kind: i64) -> None:
        """Account for a sender that starts again at a packet which had not gone missing."""
        paths: Longs = self.paths
        peer: i64 = paths[own + col.PEER] * col.PATH_WIDTH
        paths[own + col.CHANCES] += 1
        if kind != col.REQUEST or peer < 0:
            return
        at: i64 = peer + col.ACK_SUSPECT
        is_ack: Flag = paths[at + col.SUSPECT_ABOUT] & col.KIND == col.ACK
        if paths[at + col.LEG] and is_ack and serial_distance(paths[at + col.SEQUENCE], sequence, 32) >= 0:
            self._settle(paths, at, col.LOST)
            return
        paths[peer + col.CHANCES] += 1
        # A timer goes back to the oldest packet unanswered, which may be before the lost one.
        paths[own + col.UNEXPLAINED] = not paths[own + col.WAS_NAKED]

    def _find(self, name: i64) -> i64:
        first: i64 = _home(name, self.capacity)
        index: i64
        for index in range(first, first + col.PROBES):
            if self.names[index] == name:
                return index
        return -1

    def _room(self, name: i64) -> i64:
        first: i64 = _home(name, self.capacity)
        chosen: i64 = first
        index: i64
        for index in range(first, first + col.PROBES):
            if not self.names[index]:
                chosen = index
                break
            since: i64 = self.suspects[index * col.SUSPECT_WIDTH + col.SINCE]
            if since < self.suspects[chosen * col.SUSPECT_WIDTH + col.SINCE]:
                chosen = index
        if self.names[chosen]:
            self._give_up(chosen)
        self.names[chosen] = name
        return chosen

    def _give_up(self, index: i64) -> None:
        """Judge a missing packet that was never sent again."""
        at: i64 = index * col.SUSPECT_WIDTH
        own: i64 = self.suspects[at + col.SUSPECT_PATH] * col.PATH_WIDTH
        kind: i64 = self.suspects[at + col.SUSPECT_ABOUT] & col.KIND
        sequence: i64 = self.suspects[at + col.SEQUENCE]
        self.paths[own + col.SUSPECTS] -= 1
        self.names[index] = 0
        if (kind == col.REQUEST and self.paths[own + col.ACKNOWLEDGED] >= sequence) or (
            self.paths[own + col.LATEST + kind] >= sequence + col.WENT_ON
        ):
            # An earlier transmission may be the one that arrived.
            is_repeat: Flag = self.suspects[at + col.SUSPECT_ABOUT] & col.REPEAT != 0
            is_open: Flag = is_repeat and not self.suspects[at + col.WAS_MISSING]
            self._settle(self.suspects, at, col.OPEN if is_open else col.ARRIVED)
        else:
            was_missing: i64 = self.suspects[at + col.WAS_MISSING]
            self._settle(self.suspects, at, col.OPEN if was_missing else col.UNREPEATED)

    def _settle(self, table: Longs, at: i64, fate: i64) -> None:
        legs: Longs = self.legs
        leg: i64 = (table[at + col.LEG] - 1) * col.LEG_WIDTH
        own: i64 = table[at + col.SUSPECT_PATH] * col.PATH_WIDTH
        blind: i64 = table[at + col.BLIND]
        frame: i64 = table[at + col.SUSPECT_ABOUT] >> col.FRAME_SHIFT
        place: i64
        if fate == col.LOST:
            if not legs[leg + col.LOST]:
                legs[leg + col.FIRST_LOST] = table[at + col.SEQUENCE] % _TURN
            if legs[leg + col.LOST] < col.EVIDENCE_FRAMES:
                legs[leg + col.EVIDENCE + legs[leg + col.LOST]] = frame
            self.paths[own + col.TROUBLE] = self.paths[own + col.TROUBLE] or table[at + col.SINCE]
        elif fate == col.ARRIVED:
            for place in range(self.paths[own + col.LENGTH]):
                stop: i64 = (self.paths[own + col.FIRST_STOP] + place) * col.STOP_WIDTH
                self.stops[stop + col.MISSED] += blind >> place & 1
        elif fate == col.OPEN:
            fate = col.OPEN_TWICE if blind & (blind - 1) else col.OPEN
            legs[leg + col.FIRST_OPEN] = legs[leg + col.FIRST_OPEN] or frame
        legs[leg + fate] += 1
        if table[at + col.LINE] >= 0:
            self.lines[table[at + col.LINE] * self.line_width + col.FATE] = fate
        table[at + col.LEG] = 0

    def finish(self) -> None:
        paths, _, _, _, names, _ = self.owned
        index: i64
        for index in np.flatnonzero(names).tolist():
            self._give_up(index)
        for index in np.flatnonzero(paths[:, col.ACK_SUSPECT + col.LEG]).tolist():
            self._settle(self.paths, index * col.PATH_WIDTH + col.ACK_SUSPECT, col.OPEN)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _unwrapped(sequence: i64, near: i64) -> i64:
    """Unwrap a sequence. The first one, with no `near`, starts far up so that all stay positive."""
    return unwrap_sequence(sequence, near) if near else sequence + (_TURN << 20)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _home(name: i64, capacity: i64) -> i64:
    return ((name >> 32) * 7919 + (name >> col.PSN_SHIFT & PSN_MASK) * 40503) & (capacity - 1)
