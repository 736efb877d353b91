"""Follows iWARP connections: their start-up, MSNs and offsets, and READs with their responses."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cython
import numpy as np
from numpy.typing import NDArray

from ibscope import limits
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.iwarp.tcp_segments import Segments
from ibscope.analysis.tracking.latencies import Latencies
from ibscope.analysis.tracking.tallies import Tallies
from ibscope.decode import kinds
from ibscope.decode.batch import Batch
from ibscope.decode.headers import read_headers
from ibscope.decode.parking import Parking, is_crowded
from ibscope.wire import iwarp

if not cython.compiled:
    from ibscope.analysis.tracking.iwarp.tcp_segments import (
        has_holes,
        is_routed_copy,
        note_crcs,
        note_segment,
    )
    from ibscope.analysis.tracking.steps import network_of
    from ibscope.capture import constants as record
    from ibscope.decode import constants as slot
    from ibscope.decode import kinds as kind
    from ibscope.native import (
        Bytes,
        Flag,
        Ints,
        Longs,
        be16,
        be32,
        be64,
        bytes_of,
        i64,
        ints_of,
        longs_of,
        prefetch,
        u64,
    )
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets

_ALL_BITS = cython.declare(u64, 0xFFFFFFFFFFFFFFFF)
_TAGGED = cython.declare(i64, -1)  # in place of a queue
_TAGGED_OPCODES = cython.declare(i64, 1 << n.RDMAP_WRITE | 1 << n.RDMAP_READ_RESPONSE)
TERMINATED = "terminated"


class Startup(NamedTuple):
    frame: int
    time: int
    markers: int
    crc: int
    reject: int
    revision: int


class Enhanced(NamedTuple):
    peer_to_peer: int
    by_send: int
    by_write: int
    by_read: int
    ird: int
    ord: int


class Segment(NamedTuple):
    """A DDP segment. `place` is its STag, or its MSN."""

    frame: int
    opcode: int
    size: int
    place: int


class _Read(NamedTuple):
    stag: int
    end: int
    frame: int
    time: int


@cython.final
@cython.cclass
@dataclass(eq=False, repr=False)
class _Reached:
    """Where a tagged message's next segment belongs."""

    is_open: Flag = False
    stag: i64 = 0
    offset: u64 = 0


@cython.final
@cython.cclass
@dataclass(eq=False, repr=False)
class Side:
    segments: Segments
    startup: Startup | None = None
    is_initiator: bool = False
    enhanced: Enhanced | None = None
    first: Segment | None = None  # only if nothing before it can have been missed
    last_frame: i64 = 0
    last_opcode: i64 = 0
    last_size: i64 = 0
    last_place: i64 = 0
    last_queue: i64 = 0  # of the last untagged segment
    last_msn: i64 = 0
    has_good_crc: Flag = False
    is_unbroken: Flag = False  # since its start-up frame
    untagged: dict[int, tuple[int, int]] = field(default_factory=dict)  # by queue: the next MSN and offset
    writing: _Reached = field(default_factory=_Reached)
    responding: _Reached = field(default_factory=_Reached)
    reads: list[_Read] = field(default_factory=list)

    def last(self) -> Segment | None:
        return (
            Segment(self.last_frame, self.last_opcode, self.last_size, self.last_place)
            if self.last_frame
            else None
        )

    @cython.cfunc
    def lose_track(self) -> cython.void:
        self.is_unbroken = self.writing.is_open = self.responding.is_open = False
        self.untagged.clear()


@cython.final
@cython.cclass
@dataclass(eq=False, repr=False)
class _Connection:
    first: Side  # the end that sent the stream's first frame
    second: Side
    last_frame: i64 = 0

    def tally_in(self, tallies: Tallies | None) -> None:
        self.first.segments.tallies = self.second.segments.tallies = tallies


@cython.final
@cython.cclass
class _Packet:
    is_from_second: Flag
    side: Side
    peer: Side
    frame: i64
    time: i64
    counted: Flag


@cython.final
@cython.cclass
class IwarpTracker:
    streams = cython.declare(object, visibility="readonly")  # in the order in which they proved to be iWARP
    tallies = cython.declare(object, visibility="readonly")
    latencies = cython.declare(object, visibility="readonly")
    _answered: list[tuple[int, int]]
    _connections: list[_Connection | None]  # by stream, unless they are parked
    _parked: Parking

    def __init__(self) -> None:
        self.streams = array("i")
        self._connections, self._parked = [], Parking()
        self.tallies = Tallies()
        self.latencies = Latencies()
        self._answered = []

    def sides(self, stream: int) -> tuple[Side, Side]:
        """Return the end that sent the stream's first frame, and the other."""
        connection: _Connection = self._connections[stream] or self._parked.look_at(stream)
        return connection.first, connection.second

    def repeats(self, stream: int) -> int:
        return sum(side.segments.repeats for side in self.sides(stream))

    def track(self, batch: Batch, selected: NDArray[np.bool_]) -> None:
        data: Bytes = bytes_of(batch.data)
        facts: Ints = ints_of(batch.facts)
        spans: Ints = ints_of(batch.spans)
        records: Longs = longs_of(batch.records.table)
        numbers: Longs = longs_of(batch.numbers)
        is_counted: Bytes = bytes_of(selected.view(np.uint8))
        span_count: i64 = len(batch.spans)
        rare = self._rare_headers(batch)
        packet: _Packet = _Packet()
        stop: i64 = 0
        row: i64
        index: i64
        count: i64 = len(batch)
        for row in range(count):
            fact: i64 = row * slot.FACT_WIDTH
            soon: i64 = min(row + record.PREFETCH_ROWS, count - 1) * slot.FACT_WIDTH
            prefetch(data, facts[soon + slot.SOURCE] - offsets.IPV4_SRC + offsets.IPV4_ID)
            prefetch(data, facts[soon + slot.TCP_DATA] + n.DDP_TAGGED_SIZE)
            note: i64 = facts[fact + slot.TCP_NOTE]
            if not note & slot.IS_MPA:
                continue
            length: i64 = facts[fact + slot.TCP_LENGTH]
            number: i64 = facts[fact + slot.TCP_SEQUENCE]
            packet.frame, packet.time = numbers[row], records[row * record.WIDTH + record.TIME]
            packet.counted, packet.is_from_second = is_counted[row] != 0, note & slot.FROM_SECOND != 0
            self._find_sides(packet, facts[fact + slot.TCP_STREAM])
            side: Side = packet.side
            ip: i64 = facts[fact + slot.SOURCE] - offsets.IPV4_SRC
            is_ipv4: Flag = facts[fact + slot.ADDRESS] == slot.IPV4
            ttl: i64 = data[
                ip + offsets.IPV4_TTL
                if is_ipv4
                else facts[fact + slot.SOURCE] - offsets.IPV6_SRC + offsets.IPV6_HLIM
            ]
            hop: i64 = network_of(facts, fact) << 8 | ttl
            acknowledged: i64 = facts[fact + slot.TCP_ACKNOWLEDGED]
            if is_routed_copy(
                side.segments, packet.peer.segments, acknowledged, number, length, hop, packet.time
            ):
                if length:
                    self.tallies.tally(state.COPIED, side.segments.stream).add((packet.frame,))
                continue
            in_order: Flag = note_segment(
                side.segments,
                packet.peer.segments,
                acknowledged,
                number,
                length,
                be16(data, ip + offsets.IPV4_ID) if is_ipv4 else 0,
                packet.time,
                packet.frame,
                packet.counted,
            )
            if not length:
                continue
            start: i64 = _framed_from(spans, stop, span_count, row)
            stop = _framed_from(spans, start, span_count, row + 1)
            problem: i64 = facts[fact + slot.PROBLEM]
            is_broken: Flag = problem not in (0, slot.BAD_UPPER_LAYER, slot.DISSECTOR_FAILED)
            good: i64 = 0
            bad: i64 = 0
            for index in range(start, stop):
                if spans[index * slot.SPAN_WIDTH + slot.KIND] == kind.MPA_CRC:
                    bad += spans[index * slot.SPAN_WIDTH + slot.NOTE] == slot.BAD
                    good += spans[index * slot.SPAN_WIDTH + slot.NOTE] == slot.GOOD
            if good or bad:
                note_crcs(side.segments, number, length, packet.frame, bad)
                is_broken |= bad > 0
                side.has_good_crc |= good > 0
            is_doubtful: Flag = (
                is_broken or has_holes(side.segments) or not (in_order or note & slot.REPEATED != 0)
            )
            for index in range(start, start if is_broken else stop):
                if is_doubtful:
                    side.lose_track()
                self._header(packet, data, spans, index, rare)
            if is_doubtful or facts[fact + slot.TCP_CAPTURED] < length:
                side.lose_track()
        if self._answered:
            self.latencies.add(*np.array(self._answered).T)
            self._answered.clear()
        if is_crowded(len(self.streams) - len(self._parked)):
            self._park_idle()

    @cython.cfunc
    def _park_idle(self) -> cython.void:
        connection: _Connection
        by_age = sorted(
            [
                (connection.last_frame, stream)
                for stream, connection in enumerate(self._connections)
                if connection is not None
            ]
        )
        idle: list[Any] = [(stream, self._connections[stream]) for _, stream in by_age[: len(by_age) // 2]]
        for stream, connection in idle:
            connection.tally_in(None)
            self._connections[stream] = None
        self._parked.park(idle)

    @cython.cfunc
    def _find_sides(self, packet: _Packet, stream: i64) -> cython.void:
        while len(self._connections) <= stream:
            self._connections.append(None)
        connection: _Connection | None = self._connections[stream]
        if connection is None:
            connection = self._parked.unpark(stream)
            if connection is None:
                connection = _Connection(Side(Segments(stream)), Side(Segments(stream)))
                self.streams.append(stream)
            connection.tally_in(self.tallies)
            self._connections[stream] = connection
        connection.last_frame = packet.frame
        if packet.is_from_second:
            packet.side, packet.peer = connection.second, connection.first
        else:
            packet.side, packet.peer = connection.first, connection.second

    @cython.cfunc
    @cython.inline
    def _header(
        self, packet: _Packet, data: Bytes, spans: Ints, index: i64, rare: dict[int, Any]
    ) -> cython.void:
        header: i64 = spans[index * slot.SPAN_WIDTH + slot.KIND]
        at: i64 = spans[index * slot.SPAN_WIDTH + slot.START]
        room: i64 = spans[index * slot.SPAN_WIDTH + slot.LIMIT] - at
        if header == kind.DDP_TAGGED:
            if room >= n.DDP_TAGGED_SIZE:
                self._tagged(packet, data, at)
        elif header == kind.DDP_UNTAGGED:
            if room >= n.DDP_UNTAGGED_SIZE:
                self._untagged(packet, data, at)
        elif rare and header != kind.FPDU and kind.MPA_REQUEST <= header <= kind.TERMINATE and index in rare:
            handle, values = rare[index]
            handle(packet, *values)

    def _rare_headers(self, batch: Batch) -> dict[int, tuple[Callable[..., None], Any]]:
        """Return a handler and its arguments for the span of each start-up, Read Request or Terminate."""
        startup = "markers use_crc reject revision"
        handlers: tuple[tuple[int, str, Callable[..., None]], ...] = (
            (kinds.MPA_REQUEST, startup, self._request),
            (kinds.MPA_REPLY, startup, self._startup),
            (
                kinds.MPA_ENHANCED,
                "peer_to_peer ready_by_send ready_by_write ready_by_read ird ord",
                self._enhanced,
            ),
            (kinds.READ_REQUEST, "sink_stag sink_offset size", self._read),
            (kinds.TERMINATE, "cause", self._terminate),
        )
        by_span = {}
        for header, fields, handle in handlers:
            if header in batch.kinds:
                found, values = read_headers(batch, header, fields)
                for span, arguments in zip(found.tolist(), zip(*values, strict=True), strict=True):
                    by_span[span] = handle, arguments
        return by_span

    def _request(self, packet: _Packet, *values: int) -> None:
        packet.side.is_initiator = True
        self._startup(packet, *values)

    def _startup(self, packet: _Packet, *values: int) -> None:
        packet.side.startup, packet.side.is_unbroken = Startup(packet.frame, packet.time, *values), True
        packet.side.untagged = dict.fromkeys(range(4), (1, 0))

    def _enhanced(self, packet: _Packet, *values: int) -> None:
        packet.side.enhanced = Enhanced(*values)

    def _violation(self, packet: _Packet, rule: str, words: str) -> None:
        # Without its start-up or a CRC, the framer may have passed over an FPDU while it was unsure.
        if packet.side.has_good_crc or (packet.side.startup and packet.peer.startup):
            self.tallies.tally(state.VIOLATION, packet.side.segments.stream, rule, words).add((packet.frame,))

    @cython.cfunc
    def _segment(self, packet: _Packet, opcode: i64, size: i64, place: i64, queue: i64) -> Flag:
        side: Side = packet.side
        side.last_frame, side.last_opcode, side.last_size, side.last_place = packet.frame, opcode, size, place
        if side.is_unbroken and side.first is None:
            side.first = side.last()
        if queue == _TAGGED and _TAGGED_OPCODES >> opcode & 1:
            return True
        message = iwarp.MESSAGES.get(opcode)
        if message and message.queue != queue:
            where = "tagged" if queue == _TAGGED else f"on queue {queue}"
            wanted = "tagged" if message.queue is None else f"on queue {message.queue}"
            self._violation(packet, "queue", f"a {message.name} is {where}; it belongs {wanted}")
        return False

    @cython.cfunc
    def _tagged(self, packet: _Packet, data: Bytes, at: i64) -> cython.void:
        opcode: i64 = data[at + 1] & 15
        size: i64 = be16(data, at - 2) - n.DDP_TAGGED_SIZE
        stag: i64 = be32(data, at + 2)
        offset: u64 = be64(data, at + 6)
        if not self._segment(packet, opcode, size, stag, _TAGGED):
            return
        reached: _Reached = packet.side.writing if opcode == n.RDMAP_WRITE else packet.side.responding
        if reached.is_open and (reached.stag != stag or reached.offset != offset):
            words = (
                f"a tagged segment is for STag {stag:#x} offset {offset:#x} where its message had reached"
                f" STag {reached.stag:#x} offset {reached.offset:#x}"
            )
            self._violation(packet, "tagged", words)
        reached.is_open, reached.stag = not data[at] & n.DDP_LAST, stag
        reached.offset = offset + size & _ALL_BITS
        if opcode == n.RDMAP_READ_RESPONSE and not reached.is_open:
            self._read_answered(packet, stag, reached.offset)

    def _read_answered(self, packet: _Packet, stag: int, end: int) -> None:
        reads = packet.peer.reads
        # Not for another STag: some early stacks send the Read Request's fields little-endian.
        if (
            reads
            and packet.side.is_unbroken
            and packet.peer.is_unbroken
            and reads[0].stag == stag
            and reads[0].end != end
        ):
            read = reads.pop(0)
            words = (
                f"a Read Response ends at offset {end:#x}, but the Read in frame {read.frame} asked up to"
                f" {read.end:#x}"
            )
            self._violation(packet, "read", words)
            return
        for place, read in enumerate(reads):
            if read.stag == stag and read.end == end:
                del reads[: place + 1]
                if packet.counted:
                    self._answered.append((packet.side.segments.stream, max(packet.time - read.time, 0)))
                return

    @cython.cfunc
    def _untagged(self, packet: _Packet, data: Bytes, at: i64) -> cython.void:
        side: Side = packet.side
        size: i64 = be16(data, at - 2) - n.DDP_UNTAGGED_SIZE
        queue: i64 = be32(data, at + 6)
        msn: i64 = be32(data, at + 10)
        offset: i64 = be32(data, at + 14)
        self._segment(packet, data[at + 1] & 15, size, msn, queue)
        # Some early stacks count all queues' messages together, and their peers accept it.
        shares_count: Flag = side.last_queue != queue and side.last_msn + 1 == msn
        side.last_queue, side.last_msn = queue, msn
        expected = side.untagged.get(queue)
        if expected and msn != expected[0] and not shares_count:
            self._violation(packet, "msn", f"queue {queue} has MSN {msn} where {expected[0]} is next")
        elif expected and offset != expected[1]:
            self._violation(
                packet, "offset", f"MSN {msn} has message offset {offset} where {expected[1]} is next"
            )
        if queue < 4:
            if data[at] & n.DDP_LAST:
                side.untagged[queue] = msn + 1 & _ALL_BITS >> 32, 0
            else:
                side.untagged[queue] = msn, offset + size

    def _read(self, packet: _Packet, stag: int, offset: int, size: int) -> None:
        packet.side.reads.append(_Read(stag, offset + size & _ALL_BITS, packet.frame, packet.time))
        del packet.side.reads[: -limits.PENDING_MESSAGES]

    def _terminate(self, packet: _Packet, cause: int) -> None:
        offender = packet.peer.last()
        tally = self.tallies.tally(
            TERMINATED, packet.side.segments.stream, None, (cause, int(packet.is_from_second), offender)
        )
        tally.add((offender.frame if offender else 0, packet.frame))


@cython.cfunc
def _framed_from(spans: Ints, index: i64, count: i64, row: i64) -> i64:
    """Return the span of the first PDU in this row or a later one.

    PDUs are in order, after the scanner's spans.
    """
    while index < count and not (
        kind.MPA_REQUEST <= spans[index * slot.SPAN_WIDTH + slot.KIND] <= kind.FPDU
        and spans[index * slot.SPAN_WIDTH + slot.ROW] >= row
    ):
        index += 1
    return index
