"""Follows every TCP connection, on any port, and hands its bytes to the MPA framer once each.

A direction is a list of runs: stretches of the stream with no hole. A segment after a hole starts a
run of its own and is decoded at once, as an iWARP adapter would, so a hole that never fills holds
nothing back. When it does fill, the runs join and the FPDU across the seam appears in that frame.
"""

from __future__ import annotations

import os
import pickle
from typing import Any

import cython

from ibscope.decode.batch import Table
from ibscope.decode.mpa import Framer, Output, Session, worth_a_look
from ibscope.decode.parking import Parking, is_crowded

if not cython.compiled:
    from operator import getitem as borrowed_item

    from ibscope import limits
    from ibscope.decode import constants as slot
    from ibscope.decode.mpa import feed_aligned, feed_next, held_by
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
        u64,
        view_of,
    )
    from ibscope.native import bytes_of as borrowed_bytes
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets
    from ibscope.wire.crc32c import crc32c_needs_gil

_ALL_BITS = cython.declare(u64, 0xFFFFFFFFFFFFFFFF)
_MULTIPLIER = cython.declare(u64, int.from_bytes(os.urandom(8)) | 1)  # secret, so no capture can collide
_FEWEST_PLACES = 16


@cython.final
@cython.cclass
class Direction:
    key: bytes  # the two addresses, and then the two ports
    addresses_size: i64
    stream: i64
    peer: Direction
    session: Session
    is_mpa: Flag  # whether the session was, at this direction's last segment
    excluded: Flag
    side: i64
    runs: list[Framer]
    last_run: Framer | None  # for code without the GIL
    base: i64  # the sequence number before the first byte; -1 until one is seen
    latest: i64  # the last segment's offset from `base`, which does not wrap
    floor: i64  # bytes before it are no longer awaited
    held: i64
    last_batch: i64

    def __init__(self, key: bytes, stream: i64, rule: i64) -> None:
        self.key, self.addresses_size = key, len(key) - 4
        self.stream = stream
        self.session = Session(rule == slot.AS_IWARP)
        self.is_mpa, self.excluded = False, rule == slot.AS_DATA
        self.runs, self.last_run = [], None
        self.base = self.last_batch = -1
        self.latest = self.floor = self.held = self.side = 0

    @cython.cfunc
    def unpair(self) -> cython.void:
        """Breaks the connection's cycles, which would wait long for the collector."""
        self.peer = None  # type: ignore[assignment]
        self.session.unpair()

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def has_key(self, data: Bytes, addresses: i64, size: i64, ports: i64) -> Flag:
        key: Bytes = borrowed_bytes(self.key)
        if size != self.addresses_size or be32(key, size) != be32(data, ports):
            return False
        at: i64 = 0
        while at < size and be32(key, at) == be32(data, addresses + at):
            at += 4
        return at == size


@cython.final
@cython.cclass
class Directions:
    """A hash table with linear probing. Unlike a dict, it can be searched without the GIL."""

    places: list[Direction | None]
    bits: i64
    count: i64

    def __init__(self) -> None:
        self.replace([])

    @cython.cfunc
    def listed(self) -> list[Direction]:
        return [each for each in self.places if each is not None]

    @cython.cfunc
    def replace(self, directions: list[Direction]) -> cython.void:
        self.bits = (3 * len(directions) + _FEWEST_PLACES).bit_length()
        self.places, self.count = [None] * (1 << self.bits), 0
        for direction in directions:
            self.put(direction)

    @cython.cfunc
    def put(self, direction: Direction) -> cython.void:
        size: i64 = direction.addresses_size
        place: i64 = self.place_of(borrowed_bytes(direction.key), 0, size, size)
        self.count += self.places[place] is None
        self.places[place] = direction
        if 2 * self.count > len(self.places):
            self.replace(self.listed())

    @cython.cfunc
    def put_pair(self, direction: Direction) -> cython.void:
        """Adds both directions. If a host talks to itself from the same port, the first one has the key."""
        self.put(direction if direction.side else direction.peer)
        self.put(direction.peer if direction.side else direction)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def place_of(self, data: Bytes, addresses: i64, size: i64, ports: i64) -> i64:
        """Returns where the direction with this key is, or else belongs. Its addresses have `size` bytes."""
        mixed: u64 = be32(data, ports) * _MULTIPLIER & _ALL_BITS
        at: i64
        for at in range(addresses, addresses + size, 4):
            mixed = ((mixed ^ mixed >> 32) + be32(data, at)) * _MULTIPLIER & _ALL_BITS
        place: i64 = mixed >> 64 - self.bits
        while cython.cast(Direction, borrowed_item(self.places, place)) is not None:
            if cython.cast(Direction, borrowed_item(self.places, place)).has_key(
                data, addresses, size, ports
            ):
                break
            place = place + 1 & (1 << self.bits) - 1
        return place


@cython.final
@cython.cclass
class Reassembler:
    port_rules: bytes
    directions: Directions
    parked: Parking  # idle iWARP connections, as their first direction under its key
    stream_count: i64
    held: i64
    batch_count: i64
    kept: i64  # how many directions were iWARP's when others were last forgotten
    journal: list[bytes] | None
    keeps_journal: Flag

    def __init__(self, port_rules: bytes, keeps_journal: Flag = False) -> None:
        self.port_rules = port_rules
        self.directions, self.parked = Directions(), Parking()
        self.stream_count = self.held = self.batch_count = self.kept = 0
        self.keeps_journal = keeps_journal
        self.journal = None

    def restore(self, saved: bytes) -> None:
        """Returns to the state before a batch, as far as that batch needs it, from what `process` gave."""
        self.stream_count, self.held, connections = pickle.loads(saved)
        for direction in map(pickle.loads, connections):
            self.directions.put_pair(direction)

    def process(self, chunk: bytearray, facts: Table) -> tuple[Output, bytes]:
        """Reads the TCP segments. Also returns what `restore` needs, if a journal is kept."""
        output = Output(chunk, facts)
        self.batch_count += 1
        if self.directions.count + 2 * len(self.parked) > self.kept + 2 * limits.TCP_OTHER_CONNECTIONS:
            self._forget_others()
        if is_crowded(self.directions.count // 2):
            self._park_idle()
        self.journal = [] if self.keeps_journal else None
        before = (self.stream_count, self.held, self.journal)
        table: Ints = ints_of(facts)
        data: Bytes = bytes_of(chunk)
        count: i64 = len(facts)
        row: i64 = 0
        while row < count:
            # Letting go of the GIL for a few rows would cost more than it gives.
            soon: i64 = count if crc32c_needs_gil() else min(row + 64, count)
            row = self._take_routine(data, table, row, soon, output)
            if row == soon:
                with cython.nogil:
                    row = self._take_routine(data, table, row, count, output)
            if row < count:
                self._segment(chunk, data, table, row, output)
                row += 1
        return output, pickle.dumps(before) if self.keeps_journal else b""

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _take_routine(self, data: Bytes, facts: Ints, row: i64, stop: i64, output: Any) -> i64:
        """The fast path. Returns the first row from `row` on that it leaves to `_segment`, or else `stop`."""
        while row < stop:
            fact: i64 = row * slot.FACT_WIDTH
            if facts[fact + slot.TCP] and not self._is_taken(
                cython.cast(Direction, borrowed_item(self.directions.places, self._place(data, facts, fact))),
                data,
                facts,
                row,
                output,
            ):
                break
            row += 1
        return row

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _is_taken(self, direction: Direction | None, data: Bytes, facts: Ints, row: i64, output: Any) -> Flag:
        """Takes a bare ACK, or the next whole FPDUs, of known iWARP, unless a journal is kept."""
        fact: i64 = row * slot.FACT_WIDTH
        if direction is None or not direction.is_mpa or self.keeps_journal:
            return False
        if data[facts[fact + slot.TCP] + offsets.TCP_DATAOFS + 1] & n.TCP_SYN:
            return False
        position: i64 = _number(direction, data, facts, fact)  # It does no harm to do this twice.
        if facts[fact + slot.TCP_LENGTH] and (
            direction.last_run is None or not feed_aligned(direction.last_run, position, row, output)
        ):
            return False
        facts[fact + slot.TCP_NOTE] = slot.IS_MPA | direction.side
        direction.last_batch = self.batch_count
        return True

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _place(self, data: Bytes, facts: Ints, fact: i64) -> i64:
        size: i64 = 2 * facts[fact + slot.ADDRESS]
        return self.directions.place_of(data, facts[fact + slot.SOURCE], size, facts[fact + slot.TCP])

    @cython.cfunc
    def _forget_others(self) -> cython.void:
        """Drops the older connections that showed no iWARP. One that goes on gets a new stream number."""
        oldest: i64 = self.stream_count - limits.TCP_OTHER_CONNECTIONS // 2
        self.kept, staying = 2 * len(self.parked), []
        direction: Direction
        for direction in self.directions.listed():
            if direction.session.is_mpa or direction.stream >= oldest:
                staying.append(direction)
                self.kept += direction.session.is_mpa
            else:
                self.held -= direction.held
                direction.unpair()
        if len(staying) < self.directions.count:
            self.directions.replace(staying)

    @cython.cfunc
    def _park_idle(self) -> cython.void:
        each: Direction
        firsts = sorted(
            [
                (max(each.last_batch, each.peer.last_batch), each.stream, each)
                for each in self.directions.listed()
                if each.session.is_mpa and not each.side
            ]
        )
        idle = [each for _, _, each in firsts[: len(firsts) // 2]]
        self.parked.park([(each.key, each) for each in idle])
        for each in idle:
            each.peer.unpair()
            each.unpair()
        self.directions.replace([each for each in self.directions.listed() if each.peer is not None])

    @cython.cfunc
    def _direction(self, data: Bytes, facts: Ints, fact: i64) -> Direction:
        tcp: i64 = facts[fact + slot.TCP]
        direction: Direction | None = self.directions.places[self._place(data, facts, fact)]
        if direction is None and self.parked:
            key: bytes = _key(data, facts, fact)
            if (direction := self.parked.unpark(key) or self.parked.unpark(_reversed(key))) is not None:
                self.directions.put_pair(direction)
                direction = direction if direction.key == key else direction.peer
        if direction is not None:
            if self.journal is not None and direction.last_batch != self.batch_count:
                self.journal.append(pickle.dumps(direction))
            direction.last_batch = direction.peer.last_batch = self.batch_count
            opens: Flag = data[tcp + offsets.TCP_DATAOFS + 1] & (n.TCP_SYN | n.TCP_ACK) == n.TCP_SYN
            if not opens or direction.base in (-1, be32(data, tcp + offsets.TCP_SEQ)):
                return direction
            self.held -= direction.held + direction.peer.held  # its ports are used again
        rule: i64 = self.port_rules[be16(data, tcp + offsets.TCP_DPORT)] or self.port_rules[be16(data, tcp)]
        direction = Direction(_key(data, facts, fact), self.stream_count, rule)
        peer: Direction = Direction(_reversed(direction.key), self.stream_count, rule)
        direction.peer, peer.peer, peer.side = peer, direction, slot.FROM_SECOND
        direction.session.pair(peer.session)
        direction.last_batch = peer.last_batch = self.batch_count
        self.directions.put_pair(direction)
        self.stream_count += 1
        return direction

    @cython.cfunc
    def _segment(self, chunk: bytearray, data: Bytes, facts: Ints, row: i64, output: Output) -> cython.void:
        fact: i64 = row * slot.FACT_WIDTH
        direction: Direction = self._direction(data, facts, fact)
        session = direction.session
        position: i64 = _number(direction, data, facts, fact)
        is_syn: Flag = data[facts[fact + slot.TCP] + offsets.TCP_DATAOFS + 1] & n.TCP_SYN != 0
        if is_syn and not direction.runs and not session.ruled_out:
            direction.runs.append(Framer(session, position, True, None))
            direction.floor = position
        start: i64 = facts[fact + slot.TCP_DATA]
        captured: i64 = facts[fact + slot.TCP_CAPTURED]
        length: i64 = facts[fact + slot.TCP_LENGTH]
        note: i64 = 0
        if (
            length
            and not direction.excluded
            and (direction.is_mpa or not session.ruled_out or worth_a_look(chunk, start, captured, length))
        ):
            if not (direction.runs and feed_next(direction.runs[-1], position, row, output)):
                session.ruled_out = False
                output.begin_segment(row, position, start, captured)
                note = _place(direction, position, view_of(data, start, start + captured), length, output)
            if not self._account(direction):
                facts[fact + slot.PROBLEM] = slot.REASSEMBLY_FULL
        direction.last_run = direction.runs[-1] if direction.runs else None
        direction.is_mpa = direction.is_mpa or session.is_mpa
        if direction.is_mpa:
            facts[fact + slot.TCP_NOTE] |= note | slot.IS_MPA | direction.side
        elif captured:
            output.plain_data(row, start, captured, length)

    @cython.cfunc
    def _account(self, direction: Direction) -> Flag:
        """Keeps the buffers within their limit. False if bytes of an MPA stream had to go."""
        is_mpa: Flag = direction.is_mpa or direction.session.is_mpa
        if not is_mpa and direction.session.ruled_out:
            direction.runs.clear()
        while len(direction.runs) > limits.TCP_HOLES:
            del direction.runs[0]
            direction.floor = direction.runs[0].start
        held: i64 = 0
        for run in direction.runs:
            held += held_by(run)
        # Streams that may not be iWARP get half, so that they cannot starve those that are.
        room: i64 = limits.TCP_BUFFERED_BYTES if is_mpa else limits.TCP_BUFFERED_BYTES // 2
        fits: Flag = held <= direction.held or self.held - direction.held + held <= room
        if not fits:
            for run in direction.runs:
                run.forget()
            held = 0
        self.held += held - direction.held
        direction.held = held
        return fits or not is_mpa


@cython.cfunc
def _key(data: Bytes, facts: Ints, fact: i64) -> bytes:
    size: i64 = 2 * facts[fact + slot.ADDRESS]
    return joined_bytes(data, facts[fact + slot.SOURCE], size, facts[fact + slot.TCP], 4)


@cython.cfunc
def _reversed(key: bytes) -> bytes:
    size: i64 = len(key) // 2 - 2
    return key[size:-4] + key[:size] + key[-2:] + key[-4:-2]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _number(direction: Direction, data: Bytes, facts: Ints, fact: i64) -> i64:
    """Notes Wireshark's stream and relative numbers, and returns the data's place in the stream."""
    tcp: i64 = facts[fact + slot.TCP]
    flags: i64 = data[tcp + offsets.TCP_DATAOFS + 1]
    sequence: i64 = be32(data, tcp + offsets.TCP_SEQ)
    is_syn: i64 = 1 if flags & n.TCP_SYN else 0
    if direction.base < 0 or (is_syn and direction.last_run is None):
        direction.base = sequence if is_syn else _before(sequence)
    if flags & n.TCP_ACK:
        if direction.peer.base < 0:
            direction.peer.base = _before(be32(data, tcp + offsets.TCP_ACK))
        facts[fact + slot.TCP_ACKNOWLEDGED] = serial_distance(
            be32(data, tcp + offsets.TCP_ACK), direction.peer.base, 32
        )
    facts[fact + slot.TCP_STREAM] = direction.stream
    facts[fact + slot.TCP_SEQUENCE] = serial_distance(sequence, direction.base, 32)
    direction.latest += serial_distance(sequence, direction.base + direction.latest, 32)
    # Segments from before the first one seen may still come, and positions must stay positive.
    position: i64 = 1
    return (position << 40) + direction.latest + is_syn


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _before(sequence: i64) -> i64:
    whole: i64 = 1
    return sequence - 1 if sequence else (whole << 32) - 1


@cython.cfunc
def _place(direction: Direction, position: i64, data: Any, length: i64, output: Output) -> i64:
    """Feeds each part of the segment that is new to the run it continues. Returns the bits for TCP_NOTE."""
    runs: list[Framer] = direction.runs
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
