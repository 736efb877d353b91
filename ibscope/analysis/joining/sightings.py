"""The hot loop that reduces each packet to a sighting, which is the same wherever it was captured."""

from typing import Any

import cython
import numpy as np

from ibscope.analysis.tracking.tables import with_rows
from ibscope.decode.layouts import OPCODE_TABLE

if not cython.compiled:
    from ibscope.analysis.joining import constants as col
    from ibscope.capture import constants as record
    from ibscope.decode import constants as slot
    from ibscope.native import (
        Bytes,
        Ints,
        Longs,
        be16,
        be24,
        be32,
        be64,
        bytes_of,
        i64,
        ints_of,
        longs_of,
        prefetch,
        serial_distance,
        u64,
    )
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets

_LOW_BITS = cython.declare(u64, 0x7FFFFFFFFFFFFFFF)
_SEQUENCE_BITS = cython.declare(i64, 0xFFFFFFFF)
_MULTIPLIER = cython.declare(u64, 0x9E3779B97F4A7C15)


@cython.final
@cython.cclass
class Sighter:
    """Reduces packets to sightings.

    Direction 2n is the tracker's direction n; 4n + 1 and 4n + 3 are the two of TCP stream n.
    """

    directions = cython.declare(object, visibility="readonly")
    seen: Longs
    opcodes: Ints

    def __init__(self) -> None:
        self.directions = np.zeros((1, col.SEEN_WIDTH), np.int64)
        self.opcodes = ints_of(OPCODE_TABLE)

    def sight(self, batch: Any, serials: Any) -> Any:
        """Return the batch's sightings. `serials` has each frame's direction in the tracker."""
        streams = int(batch.facts[:, slot.TCP_STREAM].max()) if batch.has_tcp else 0
        needed = max(2 * int(serials.max()) + 1, 4 * streams + 4)
        self.directions = with_rows(self.directions, len(self.directions), needed)
        self.seen = longs_of(self.directions)
        sightings = np.empty((len(batch), col.WIDTH), np.int64)
        out: Longs = longs_of(sightings)
        data: Bytes = bytes_of(batch.data)
        facts: Ints = ints_of(batch.facts)
        table: Longs = longs_of(batch.records.table)
        frames: Longs = longs_of(batch.numbers)
        given: Ints = ints_of(serials)
        rows: i64 = len(batch)
        count: i64 = 0
        row: i64
        with cython.nogil:
            for row in range(rows):
                soon: i64 = min(row + record.PREFETCH_ROWS, rows - 1) * slot.FACT_WIDTH
                prefetch(data, facts[soon + slot.ROUTE])
                prefetch(data, facts[soon + slot.BTH] + n.BTH_SIZE)
                fact: i64 = row * slot.FACT_WIDTH
                at: i64 = count * col.WIDTH
                out[at + col.TIME] = table[row * record.WIDTH + record.TIME]
                out[at + col.ABOUT] = frames[row] << col.FRAME_SHIFT
                if out[at + col.TIME] == record.NO_TIME:
                    continue
                if given[row] and facts[fact + slot.CARRIER] != n.OMNI_PATH:
                    self._packet(out, at, data, facts, fact, 2 * given[row])
                elif facts[fact + slot.TCP] and facts[fact + slot.ADDRESS] in (slot.IPV4, slot.IPV6):
                    self._segment(out, at, data, facts, fact)
                else:
                    continue
                self._follow(out, at, table[row * record.WIDTH + record.LENGTH])
                count += 1
        return sightings[:count]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _packet(
        self, out: Longs, at: i64, data: Bytes, facts: Ints, fact: i64, direction: i64
    ) -> cython.void:
        bth: i64 = facts[fact + slot.BTH]
        route: i64 = facts[fact + slot.ROUTE]
        carrier: i64 = facts[fact + slot.CARRIER]
        size: i64 = (
            slot.LID if carrier <= n.IB_LOCAL else slot.IPV4 if carrier == n.ROCE_V2_IPV4 else slot.IPV6
        )
        own: i64 = direction * col.SEEN_WIDTH
        if not self.seen[own + col.PACKETS]:
            self._introduce(
                own, data, route, size, facts[fact + slot.ETHERNET], be24(data, bth + offsets.BTH_DESTQP)
            )
        opcode: i64 = data[bth]
        verb: i64 = self.opcodes[opcode * slot.OPCODE_WIDTH + slot.OPCODE_VERB]
        kind: i64 = col.REQUEST
        if (
            opcode >> 5 not in (n.TRANSPORT_RC, n.TRANSPORT_XRC) or verb == n.VERB_UNKNOWN
        ):  # only RC and XRC recover
            kind = col.LOOSE
        elif verb == n.VERB_READ_RESPONSE:
            kind = col.RESPONSE
        elif verb == n.VERB_ACKNOWLEDGE:
            answer: i64 = bth + self.opcodes[opcode * slot.OPCODE_WIDTH + slot.OPCODE_ANSWER]
            kind = col.NAK | col.UNREAD
            if facts[fact + slot.PAYLOAD]:
                kind = col.NAK if data[answer] == n.SYNDROME_SEQUENCE else col.REFUSAL
                kind = col.ACK if data[answer] < n.SYNDROME_RNR else kind
        psn: i64 = be24(data, bth + offsets.BTH_PSN)
        # The ICRC covers the IPv4 ID, and a sender that counts it up thereby names each transmission.
        ip_id: i64 = be16(data, route + offsets.IPV4_ID) if size == slot.IPV4 else 0
        out[at + col.KEY] = _mixed(self.seen[own + col.NAME], ip_id << 32 | opcode << 24 | psn)
        out[at + col.WHO] = direction << 32 | psn << col.PSN_SHIFT
        out[at + col.ABOUT] |= kind | opcode << col.OPCODE_SHIFT | _marking(data, route, size)
        if data[bth + offsets.BTH_FECN] & 0x80:
            out[at + col.ABOUT] |= col.MARKED

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _segment(self, out: Longs, at: i64, data: Bytes, facts: Ints, fact: i64) -> cython.void:
        tcp: i64 = facts[fact + slot.TCP]
        size: i64 = facts[fact + slot.ADDRESS]
        source: i64 = facts[fact + slot.SOURCE]
        route: i64 = source - (offsets.IPV4_SRC if size == slot.IPV4 else offsets.IPV6_SRC)
        side: i64 = _mixed(_host(data, source, size), be16(data, tcp)) > _mixed(
            _host(data, source + size, size), be16(data, tcp + offsets.TCP_DPORT)
        )
        direction: i64 = facts[fact + slot.TCP_STREAM]
        direction = 4 * direction + 2 * side + 1
        own: i64 = direction * col.SEEN_WIDTH
        if not self.seen[own + col.PACKETS]:
            self._introduce(own, data, route, size, facts[fact + slot.ETHERNET], be32(data, tcp) << 24)
        length: i64 = facts[fact + slot.TCP_LENGTH]
        kind: i64 = (
            col.REQUEST if length else col.LOOSE if data[tcp + offsets.TCP_DATAOFS + 1] & 7 else col.ACK
        )
        sequence: i64 = be32(data, tcp + offsets.TCP_SEQ)
        if kind == col.ACK:
            sequence = (be32(data, tcp + offsets.TCP_ACK) - 1) & _SEQUENCE_BITS
        out[at + col.KEY] = _mixed(self.seen[own + col.NAME], kind << 32 | sequence)
        out[at + col.WHO] = direction << 32 | sequence
        out[at + col.ABOUT] |= kind | length % 251 << col.OPCODE_SHIFT | _marking(data, route, size)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _introduce(
        self, own: i64, data: Bytes, route: i64, size: i64, ethernet: i64, channel: i64
    ) -> cython.void:
        source: i64 = route + (
            offsets.LRH_SLID
            if size == slot.LID
            else offsets.IPV4_SRC
            if size == slot.IPV4
            else offsets.IPV6_SRC
        )
        destination: i64 = source + (offsets.LRH_DLID - offsets.LRH_SLID if size == slot.LID else size)
        seen: Longs = self.seen
        seen[own + col.SOURCE] = _host(data, source, size)
        seen[own + col.DESTINATION] = _host(data, destination, size)
        hosts: i64 = _mixed(_mixed(seen[own + col.SOURCE], 0), seen[own + col.DESTINATION])
        seen[own + col.NAME] = _mixed(hosts, channel)
        if size != slot.LID:
            seen[own + col.TTL] = data[route + (offsets.IPV4_TTL if size == slot.IPV4 else offsets.IPV6_HLIM)]
        if ethernet:
            seen[own + col.MACS] = _mixed(be64(data, ethernet), be32(data, ethernet + 8))

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _follow(self, out: Longs, at: i64, length: i64) -> cython.void:
        seen: Longs = self.seen
        direction: i64 = out[at + col.WHO] >> 32
        sequence: i64 = out[at + col.WHO] - (direction << 32)
        own: i64 = direction * col.SEEN_WIDTH
        kind: i64 = out[at + col.ABOUT] & col.KIND
        seen[own + col.PACKETS] += 1
        seen[own + col.BYTES] += length
        if seen[own + col.PACKETS] <= col.OPENING_PACKETS:
            out[at + col.ABOUT] |= col.OPENING
            seen[own + col.FIRST_FRAME] = (
                seen[own + col.FIRST_FRAME] or out[at + col.ABOUT] >> col.FRAME_SHIFT
            )
        if kind in (col.REQUEST, col.LOOSE) and not seen[own + col.FIRST_REQUEST]:
            seen[own + col.FIRST_REQUEST] = out[at + col.TIME] + 1
        if kind > col.ACK:
            return
        previous: i64 = seen[own + col.PREVIOUS + kind]
        if previous and serial_distance(sequence + 1, previous, 32) <= 0:
            out[at + col.ABOUT] |= col.REWIND
            seen[own + col.REWINDS] += kind != col.ACK
        if previous and serial_distance(sequence + 1, seen[own + col.HIGHEST + kind], 32) <= 0:
            out[at + col.ABOUT] |= col.REPEAT
        else:
            seen[own + col.HIGHEST + kind] = sequence + 1
        seen[own + col.PREVIOUS + kind] = sequence + 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _marking(data: Bytes, route: i64, size: i64) -> i64:
    if size == slot.LID:
        return 0
    traffic_class: i64 = (
        data[route + offsets.IPV4_TOS] if size == slot.IPV4 else be16(data, route) >> 4 & 0xFF
    )
    return traffic_class >> 2 << col.DSCP_SHIFT | (col.MARKED if traffic_class & 3 == 3 else 0)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _host(data: Bytes, at: i64, size: i64) -> i64:
    if size == slot.IPV6:
        return _mixed(_mixed(be64(data, at), size), be64(data, at + 8))
    return _mixed(be32(data, at) if size == slot.IPV4 else be16(data, at), size << 32)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _mixed(one: u64, other: u64) -> i64:
    value: u64 = (one ^ other) * _MULTIPLIER & _LOW_BITS
    value = (value ^ value >> 32) * _MULTIPLIER & _LOW_BITS
    return value ^ value >> 29
