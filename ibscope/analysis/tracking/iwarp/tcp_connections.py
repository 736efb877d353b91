"""Totals for each TCP connection, of which those that carry iWARP become flows."""

import struct
from typing import NamedTuple

import cython
import numpy as np
from numpy.typing import NDArray

from ibscope.analysis.tracking.tables import resized
from ibscope.decode.batch import Batch
from ibscope.decode.headers import addresses
from ibscope.decode.mpa import HIDDEN_UNIT
from ibscope.wire import iwarp

if not cython.compiled:
    from ibscope.analysis.tracking.steps import inner_length
    from ibscope.capture import constants as record
    from ibscope.decode import constants as slot
    from ibscope.decode import kinds as kind
    from ibscope.native import (
        Bytes,
        Ints,
        Longs,
        be16,
        be32,
        bytes_of,
        i64,
        ints_of,
        longs_of,
        prefetch,
        serial_distance,
    )
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets

# The columns of the totals. Messages take one for each verb from SEND to atomic.
_PACKETS = cython.declare(i64, 0)
_BYTES = cython.declare(i64, 1)
_PAYLOAD = cython.declare(i64, 2)
_MESSAGES = cython.declare(i64, 3)
_IS_IWARP = cython.declare(i64, 7)
_FIRST = cython.declare(i64, 8)
_LAST = cython.declare(i64, 9)
_HIDDEN = cython.declare(i64, 10)
_SIDES = cython.declare(i64, 11)
_WIDTH = cython.declare(i64, 23)
# From _SIDES on, each end has the columns of a Sending.
_SENT_PACKETS = cython.declare(i64, 0)
_SENT_PAYLOAD = cython.declare(i64, 1)
_START = cython.declare(i64, 2)
_PROGRESS = cython.declare(i64, 3)
_FIRST_ACK = cython.declare(i64, 4)
_HAS_HUNG_UP = cython.declare(i64, 5)
_SIDE_WIDTH = cython.declare(i64, 6)
_FIRST_FRAME = struct.Struct("q17p17p4s")
_VERBS = bytes(iwarp.MESSAGES[each].verb if each in iwarp.MESSAGES else n.VERB_UNKNOWN for each in range(16))


class Stream(NamedTuple):
    first_frame: int
    source: bytes
    destination: bytes
    source_port: int
    destination_port: int


class Sending(NamedTuple):
    """What one end sent. Its place is its sequence plus its ACK number, which moves if either end sends."""

    packets: int
    payload: int
    start: int  # its first place
    progress: int  # how many places it covered
    first_ack: int
    has_hung_up: int  # 1 if it sent a FIN or a reset at the sequence number that its peer first asked for


class StreamTable:
    def __init__(self) -> None:
        self.count = 0
        self._firsts = bytearray()  # packed, since most streams are not iWARP and never needed
        self._totals = np.zeros((1, _WIDTH), np.int64)

    def track(self, batch: Batch, selected: NDArray[np.bool_]) -> None:
        facts: Ints = ints_of(batch.facts)
        records: Longs = longs_of(batch.records.table)
        is_counted: Bytes = bytes_of(selected.view(np.uint8))
        totals: Longs = longs_of(self._totals)
        data: Bytes = bytes_of(batch.data)
        unit: i64 = HIDDEN_UNIT
        count: i64 = self.count
        rows: i64 = len(batch)
        row: i64
        for row in range(rows):
            fact: i64 = row * slot.FACT_WIDTH
            soon: i64 = min(row + record.PREFETCH_ROWS, rows - 1) * slot.FACT_WIDTH
            prefetch(data, facts[soon + slot.TCP])
            prefetch(data, facts[soon + slot.TCP_DATA] + n.DDP_TAGGED_SIZE)
            if not facts[fact + slot.TCP]:
                continue
            while facts[fact + slot.TCP_STREAM] >= count:
                self._add_new(batch, row)
                count, totals = self.count, longs_of(self._totals)
            entry: i64 = facts[fact + slot.TCP_STREAM] * _WIDTH
            if facts[fact + slot.TCP_NOTE] & slot.IS_MPA:
                totals[entry + _IS_IWARP] = 1
            if is_counted[row]:
                totals[entry + _LAST] = records[row * record.WIDTH + record.TIME]
                if not totals[entry + _PACKETS]:
                    totals[entry + _FIRST] = totals[entry + _LAST]
                totals[entry + _PACKETS] += 1
                totals[entry + _BYTES] += inner_length(records, facts, row)
                side: i64 = _side(data, facts, fact)
                hidden: i64 = (facts[fact + slot.TCP_NOTE] & -unit) // unit
                totals[entry + _HIDDEN] += hidden
                totals[entry + _PAYLOAD] += hidden
                totals[side + _SENT_PAYLOAD] += hidden
                _follow(totals, side, data, facts[fact + slot.TCP], facts[fact + slot.TCP_LENGTH])
        if kind.FPDU in batch.kinds:
            _count_messages(batch, is_counted, totals)

    def _add_new(self, batch: Batch, row: int) -> None:
        header = batch.facts[row, slot.TCP]
        self._firsts += _FIRST_FRAME.pack(
            batch.numbers[row], *addresses(batch, row), batch.data[header : header + 4]
        )
        self.count += 1
        if self.count > len(self._totals):
            self._totals = resized(self._totals, len(self._totals), 2 * self.count)

    def stream(self, number: int) -> Stream:
        frame, source, destination, ports = _FIRST_FRAME.unpack_from(self._firsts, number * _FIRST_FRAME.size)
        return Stream(frame, source, destination, int.from_bytes(ports[:2]), int.from_bytes(ports[2:]))

    def iwarp(self) -> NDArray[np.intp]:
        """Return the numbers of the streams that carry iWARP."""
        return np.flatnonzero(self._totals[:, _IS_IWARP])

    def one_way(self) -> NDArray[np.intp]:
        """Return the numbers of the iWARP streams in which only one end has segments."""
        streams = self.iwarp()
        packets = self._totals[streams, _SIDES + _SENT_PACKETS :: _SIDE_WIDTH]
        return np.extract(np.count_nonzero(packets, axis=1) == 1, streams)

    def totals(self, streams: NDArray[np.intp]) -> NDArray[np.int64]:
        """Return each stream's packets, bytes, payload bytes, and SEND, WRITE, READ and atomic messages."""
        return np.maximum(self._totals[streams, :_IS_IWARP], 0)

    def hidden(self, streams: NDArray[np.intp]) -> NDArray[np.int64]:
        """Return each stream's bytes in FPDUs whose headers a snapshot cut off. They count as payload."""
        return np.asarray(self._totals[streams, _HIDDEN].clip(0))

    def sendings(self, number: int) -> tuple[Sending, Sending]:
        """Return what the stream's source sent, and what its destination sent."""
        lower, higher = map(Sending._make, self._totals[number, _SIDES:].reshape(2, -1).tolist())
        stream = self.stream(number)
        is_higher = (stream.source_port, stream.source) > (stream.destination_port, stream.destination)
        return (higher, lower) if is_higher else (lower, higher)

    def times(self, streams: NDArray[np.intp]) -> NDArray[np.int64]:
        """Return the times of each stream's first and last counted packets."""
        return self._totals[streams, _FIRST : _LAST + 1]


@cython.cfunc
def _side(data: Bytes, facts: Ints, fact: i64) -> i64:
    """Return where the totals of a segment's sender start.

    The end with the lower port, or address, is first.
    """
    tcp: i64 = facts[fact + slot.TCP]
    source: i64 = facts[fact + slot.SOURCE]
    size: i64 = facts[fact + slot.ADDRESS]
    lead: i64 = be16(data, tcp)
    lead -= be16(data, tcp + offsets.TCP_DPORT)
    at: i64 = source
    while not lead and at < source + size:
        lead = data[at]
        lead -= data[at + size]
        at += 1
    return facts[fact + slot.TCP_STREAM] * _WIDTH + _SIDES + (_SIDE_WIDTH if lead > 0 else 0)


@cython.cfunc
def _follow(totals: Longs, side: i64, data: Bytes, tcp: i64, length: i64) -> cython.void:
    totals[side + _SENT_PACKETS] += 1
    flags: i64 = data[tcp + offsets.TCP_DATAOFS + 1]
    if flags & (n.TCP_FIN | n.TCP_RST):
        peer: i64 = side + _SIDE_WIDTH if side % _WIDTH == _SIDES else side - _SIDE_WIDTH
        totals[side + _HAS_HUNG_UP] |= be32(data, tcp + offsets.TCP_SEQ) == totals[peer + _FIRST_ACK]
    if flags & n.TCP_ACK:
        place: i64 = be32(data, tcp + offsets.TCP_SEQ)
        place += be32(data, tcp + offsets.TCP_ACK)
        if not totals[side + _PROGRESS]:
            totals[side + _START] = place
            totals[side + _FIRST_ACK] = be32(data, tcp + offsets.TCP_ACK)
        reached: i64 = totals[side + _START] + totals[side + _PROGRESS]
        totals[side + _PROGRESS] += max(serial_distance(place + max(length, 1), reached, 32), 0)


@cython.cfunc
def _count_messages(batch: Batch, is_counted: Bytes, totals: Longs) -> None:
    data: Bytes = bytes_of(batch.data)
    facts: Ints = ints_of(batch.facts)
    spans: Ints = ints_of(batch.spans)
    verbs: Bytes = bytes_of(_VERBS)
    index: i64
    for index in range(len(batch.spans)):
        header: i64 = spans[index * slot.SPAN_WIDTH + slot.KIND]
        if header != kind.DDP_TAGGED and header != kind.DDP_UNTAGGED:
            continue
        row: i64 = spans[index * slot.SPAN_WIDTH + slot.ROW]
        at: i64 = spans[index * slot.SPAN_WIDTH + slot.START]
        if is_counted[row] and at + 2 <= spans[index * slot.SPAN_WIDTH + slot.LIMIT]:
            entry: i64 = facts[row * slot.FACT_WIDTH + slot.TCP_STREAM] * _WIDTH
            verb: i64 = verbs[data[at + 1] & 15]
            if n.VERB_SEND <= verb <= n.VERB_ATOMIC and data[at] & n.DDP_LAST:
                totals[entry + _MESSAGES + verb - n.VERB_SEND] += 1
            if verb in (n.VERB_SEND, n.VERB_WRITE, n.VERB_READ_RESPONSE):
                size: i64 = n.DDP_TAGGED_SIZE if header == kind.DDP_TAGGED else n.DDP_UNTAGGED_SIZE
                payload: i64 = max(be16(data, at - 2) - size, 0)
                totals[entry + _PAYLOAD] += payload
                totals[_side(data, facts, row * slot.FACT_WIDTH) + _SENT_PAYLOAD] += payload
