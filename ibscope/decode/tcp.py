"""Follows every TCP connection, on any port, and hands its bytes to the MPA framer once each.

A direction is a list of runs: stretches of the stream with no hole. A segment after a hole starts a
run of its own and is decoded at once, as an iWARP adapter would, so a hole that never fills holds
nothing back. When it does fill, the runs join and the FPDU across the seam appears in that frame.
"""

from __future__ import annotations

import pickle
from typing import Any

import cython

from ibscope.decode.batch import Table
from ibscope.decode.mpa import Framer, Output, Session, worth_a_look

if not cython.compiled:
    from ibscope import limits
    from ibscope.decode import constants as slot
    from ibscope.decode.mpa import feed_aligned
    from ibscope.native import (
        Bytes,
        Flag,
        Ints,
        be16,
        be32,
        bytes_of,
        i64,
        ints_of,
        joined_bytes,
        serial_distance,
        view_of,
    )
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets


@cython.final
@cython.cclass
class Direction:
    key: bytes
    stream: i64
    peer: Direction
    session: Session
    excluded: Flag
    side: i64
    runs: list[Framer]
    base: i64  # the sequence number before the first byte; -1 until one is seen
    latest: i64  # the last segment's offset from `base`, which does not wrap
    floor: i64  # bytes before it are no longer awaited
    held: i64
    journal_mark: i64

    def __init__(self, key: bytes, stream: i64, rule: i64) -> None:
        self.key = key
        self.stream = stream
        self.session = Session(rule == slot.AS_IWARP)
        self.excluded = rule == slot.AS_DATA
        self.runs = []
        self.base = self.journal_mark = -1
        self.latest = self.floor = self.held = self.side = 0


@cython.final
@cython.cclass
class Reassembler:
    port_rules: bytes
    directions: dict[bytes, Direction]
    stream_count: i64
    held: i64
    batch_count: i64
    kept: i64
    journal: list[bytes] | None
    keeps_journal: Flag

    def __init__(self, port_rules: bytes, keeps_journal: Flag = False) -> None:
        self.port_rules = port_rules
        self.directions = {}
        self.stream_count = self.held = self.batch_count = self.kept = 0
        self.keeps_journal = keeps_journal
        self.journal = None

    def restore(self, saved: bytes) -> None:
        """Returns to the state before a batch, as far as that batch needs it, from what `process` gave."""
        self.stream_count, self.held, connections = pickle.loads(saved)
        direction: Direction
        for direction in map(pickle.loads, connections):
            self.directions[direction.key] = direction
            self.directions[direction.peer.key] = direction.peer

    def process(self, chunk: bytearray, facts: Table) -> tuple[Output, bytes]:
        """Reads the TCP segments. Also returns what `restore` needs, if a journal is kept."""
        output = Output(chunk, facts)
        self.batch_count += 1
        if len(self.directions) > self.kept + 2 * limits.TCP_OTHER_CONNECTIONS:
            self._forget_others()
        self.journal = [] if self.keeps_journal else None
        before = (self.stream_count, self.held, self.journal)
        table: Ints = ints_of(facts)
        data: Bytes = bytes_of(chunk)
        row: i64
        for row in range(len(facts)):
            if table[row * slot.FACT_WIDTH + slot.TCP]:
                self._segment(chunk, data, table, row, output)
        return output, pickle.dumps(before) if self.keeps_journal else b""

    @cython.cfunc
    def _forget_others(self) -> cython.void:
        """Drops the older connections that showed no iWARP. One that goes on gets a new stream number."""
        oldest: i64 = self.stream_count - limits.TCP_OTHER_CONNECTIONS // 2
        directions, self.directions, self.kept = self.directions, {}, 0
        direction: Direction
        for key, direction in directions.items():
            if direction.session.is_mpa or direction.stream >= oldest:
                self.directions[key] = direction
                self.kept += direction.session.is_mpa
            else:
                self.held -= direction.held
                # Or their cycles would wait long for the collector.
                direction.peer = None  # type: ignore[assignment]
                direction.session.unpair()

    @cython.cfunc
    def _direction(self, data: Bytes, facts: Ints, fact: i64) -> Direction:
        size: i64 = facts[fact + slot.ADDRESS]
        source: i64 = facts[fact + slot.SOURCE]
        tcp: i64 = facts[fact + slot.TCP]
        key: bytes = joined_bytes(data, source, 2 * size, tcp, 4)
        direction: Direction | None = self.directions.get(key)
        if direction is not None:
            if self.journal is not None and direction.journal_mark != self.batch_count:
                self.journal.append(pickle.dumps(direction))
                direction.journal_mark = direction.peer.journal_mark = self.batch_count
            opens: Flag = data[tcp + offsets.TCP_DATAOFS + 1] & (n.TCP_SYN | n.TCP_ACK) == n.TCP_SYN
            if not opens or direction.base in (-1, be32(data, tcp + offsets.TCP_SEQ)):
                return direction
            self.held -= direction.held + direction.peer.held  # its ports are used again
        rule: i64 = self.port_rules[be16(data, tcp + offsets.TCP_DPORT)] or self.port_rules[be16(data, tcp)]
        direction = Direction(key, self.stream_count, rule)
        peer: Direction = Direction(
            key[size:-4] + key[:size] + key[-2:] + key[-4:-2], self.stream_count, rule
        )
        direction.peer, peer.peer, peer.side = peer, direction, slot.FROM_SECOND
        direction.session.pair(peer.session)
        direction.journal_mark = peer.journal_mark = self.batch_count
        self.directions[peer.key] = peer
        self.directions[key] = direction
        self.stream_count += 1
        return direction

    @cython.cfunc
    def _segment(self, chunk: bytearray, data: Bytes, facts: Ints, row: i64, output: Output) -> cython.void:
        fact: i64 = row * slot.FACT_WIDTH
        direction: Direction = self._direction(data, facts, fact)
        position: i64 = _number(direction, data, facts, fact)
        start: i64 = facts[fact + slot.TCP_DATA]
        captured: i64 = facts[fact + slot.TCP_CAPTURED]
        length: i64 = facts[fact + slot.TCP_LENGTH]
        if (
            0 < length == captured
            and direction.runs
            and feed_aligned(direction.runs[-1], position, row, start, length, output)
        ):
            facts[fact + slot.TCP_NOTE] = slot.IS_MPA | direction.side
            return
        session = direction.session
        note: i64 = 0
        if (
            length
            and not direction.excluded
            and (not session.ruled_out or worth_a_look(chunk, start, captured, length))
        ):
            session.ruled_out = False
            output.begin_segment(row, position, start, captured)
            note = _place(direction, position, view_of(data, start, start + captured), length, output)
            if not self._account(direction):
                facts[fact + slot.PROBLEM] = slot.REASSEMBLY_FULL
        if session.is_mpa:
            facts[fact + slot.TCP_NOTE] |= note | slot.IS_MPA | direction.side
        elif captured:
            output.plain_data(row, start, captured, length)

    @cython.cfunc
    def _account(self, direction: Direction) -> Flag:
        """Keeps the buffers within their limit. False if bytes of an MPA stream had to go."""
        session = direction.session
        if session.ruled_out:
            direction.runs.clear()
        while len(direction.runs) > limits.TCP_HOLES:
            del direction.runs[0]
            direction.floor = direction.runs[0].start
        held: i64 = 0
        for run in direction.runs:
            held += run.held()
        # Streams that may not be iWARP get half, so that they cannot starve those that are.
        room: i64 = limits.TCP_BUFFERED_BYTES if session.is_mpa else limits.TCP_BUFFERED_BYTES // 2
        fits: Flag = held <= direction.held or self.held - direction.held + held <= room
        if not fits:
            for run in direction.runs:
                run.forget()
            held = 0
        self.held += held - direction.held
        direction.held = held
        return fits or not session.is_mpa


@cython.cfunc
def _number(direction: Direction, data: Bytes, facts: Ints, fact: i64) -> i64:
    """Notes Wireshark's stream and relative numbers, and returns the data's place in the stream."""
    tcp: i64 = facts[fact + slot.TCP]
    flags: i64 = data[tcp + offsets.TCP_DATAOFS + 1]
    sequence: i64 = be32(data, tcp + offsets.TCP_SEQ)
    is_syn: i64 = 1 if flags & n.TCP_SYN else 0
    peer: Direction = direction.peer
    if direction.base < 0 or (is_syn and not direction.runs):
        direction.base = sequence if is_syn else _before(sequence)
    if flags & n.TCP_ACK:
        if peer.base < 0:
            peer.base = _before(be32(data, tcp + offsets.TCP_ACK))
        facts[fact + slot.TCP_ACKNOWLEDGED] = serial_distance(
            be32(data, tcp + offsets.TCP_ACK), peer.base, 32
        )
    facts[fact + slot.TCP_STREAM] = direction.stream
    facts[fact + slot.TCP_SEQUENCE] = serial_distance(sequence, direction.base, 32)
    direction.latest += serial_distance(sequence, direction.base + direction.latest, 32)
    # Segments from before the first one seen may still come, and positions must stay positive.
    position: i64 = 1
    position = (position << 40) + direction.latest + is_syn
    if is_syn and not direction.runs and not direction.session.ruled_out:
        direction.runs.append(Framer(direction.session, position, True, None))
        direction.floor = position
    return position


@cython.cfunc
def _before(sequence: i64) -> i64:
    whole: i64 = 1
    return sequence - 1 if sequence else (whole << 32) - 1


@cython.cfunc
def _place(direction: Direction, position: i64, data: Any, length: i64, output: Output) -> i64:
    """Feeds each part of the segment that is new to the run it continues. Returns the bits for TCP_NOTE."""
    runs: list[Framer] = direction.runs
    if runs and runs[-1].end == position:
        runs[-1].feed(data, length - len(data), output)
        return 0
    note: i64 = slot.REPEATED
    end: i64 = position + length
    at: i64 = max(position, direction.floor)
    index: i64 = 0
    while at < end:
        while index < len(runs) and runs[index].end < at:
            index += 1
        if index == len(runs) or runs[index].start > at:
            if index:
                note |= slot.AFTER_HOLE
            runs.insert(index, Framer(direction.session, at, False, runs[index - 1] if index else None))
        at = runs[index].end
        has_next: Flag = index + 1 < len(runs)
        stop: i64 = min(end, runs[index + 1].start) if has_next else end
        if at < stop:
            note &= ~slot.REPEATED
            part = data[at - position : stop - position]
            runs[index].feed(part, stop - at - len(part), output)
        if has_next and runs[index].end == runs[index + 1].start:
            runs[index] = runs[index].join(runs.pop(index + 1), output)
        at = runs[index].end
    return note
