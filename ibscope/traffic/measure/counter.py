"""The hot loop that compares each arriving frame with the one that was sent, and counts it."""

from typing import Any

import cython
import numpy as np

if not cython.compiled:
    from ibscope.native import (
        Bytes,
        Flag,
        Longs,
        be16,
        be24,
        be32,
        bytes_of,
        i64,
        le32,
        longs_of,
        serial_distance,
    )
    from ibscope.traffic.measure import constants as c
    from ibscope.traffic.measure.calls import same_bytes
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets


def stream_key(frame: bytes, ip: i64, bth: i64) -> int:
    """Return the number by which a frame's stream is recognised."""
    return _key(bytes_of(frame), ip, bth)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _key(data: Bytes, ip: i64, bth: i64) -> i64:
    """Combine the addresses, the UDP source port and the destination QP."""
    is_ipv4: Flag = bth - ip == 28
    first: i64 = ip + (offsets.IPV4_SRC if is_ipv4 else offsets.IPV6_SRC)
    mixed: i64 = 0
    word: i64
    for word in range(2 if is_ipv4 else 8):
        mixed = (mixed * 65599 + be32(data, first + 4 * word)) % 8388593
    port: i64 = 0 if bth - ip == n.GRH_SIZE else be16(data, bth - 8)
    return mixed << 40 | port << 24 | be24(data, bth + offsets.BTH_DESTQP)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _traffic_class(data: Bytes, ip: i64, bth: i64) -> i64:
    return data[ip + offsets.IPV4_TOS] if bth - ip == 28 else be16(data, ip) >> 4 & 255


@cython.final
@cython.cclass
class Counter:
    """Counts what arrives of the lanes of a Tables. Any thread may read its arrays."""

    counts = cython.declare(object, visibility="readonly")
    latencies = cython.declare(object, visibility="readonly")
    timeline = cython.declare(object, visibility="readonly")
    bin_ns = cython.declare(i64, visibility="readonly")
    origin_ns = cython.declare(i64, visibility="readonly")  # of the timeline, on the monotonic clock
    owners: object
    frames: Bytes
    templates: Longs
    streams: Longs
    lanes: Longs
    cycles: Longs
    changes: Longs
    departures: Longs
    keys: Longs
    keyed: Longs
    seen: Longs  # for each place in a stream's window, one more than the last sequence number there
    totals: Longs
    buckets: Longs
    bins: Longs
    key_count: i64
    lane_count: i64
    window: i64
    earlier: i64
    clock_offset: i64
    is_local: Flag

    def __init__(self, tables: Any, is_local: Flag, origin_ns: i64, clock_offset: i64) -> None:
        """`is_local` says that the same tables send. `clock_offset` is the time of day less the monotonic."""
        self.lane_count, self.key_count, self.window = len(tables.lanes), len(tables.keys), tables.window
        self.counts = np.zeros((self.lane_count, c.COUNT_WIDTH), np.int64)
        self.latencies = np.zeros((self.lane_count, c.BUCKETS), np.int64)
        self.timeline = np.zeros((self.lane_count, c.BINS), np.int64)
        seen = np.full(len(tables.departures), 0, np.int64)
        self.owners = tables, seen
        self.seen = longs_of(seen)
        self.totals = longs_of(self.counts)
        self.buckets = longs_of(self.latencies)
        self.bins = longs_of(self.timeline)
        self.frames = bytes_of(tables.frames)
        self.templates = longs_of(tables.templates)
        self.streams = longs_of(tables.streams)
        self.lanes = longs_of(tables.lanes)
        self.cycles = longs_of(tables.cycles)
        self.changes = longs_of(tables.changes)
        self.departures = longs_of(tables.departures)
        self.keys = longs_of(tables.keys)
        self.keyed = longs_of(tables.keyed)
        self.earlier, self.is_local = tables.earlier, is_local
        self.bin_ns, self.origin_ns, self.clock_offset = c.FIRST_BIN_NS, origin_ns, clock_offset

    def count(self, records: bytearray, size: i64) -> None:
        """Count the frames in whole little-endian pcap records with nanosecond times."""
        data: Bytes = bytes_of(records)
        at: i64 = 0
        with cython.nogil:
            while at + 16 <= size and at + 16 + le32(data, at + 8) <= size:
                time: i64 = le32(data, at) * 1_000_000_000 + le32(data, at + 4) - self.clock_offset
                self._frame(data, at + 16, at + 16 + le32(data, at + 8), time)
                at += 16 + le32(data, at + 8)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _frame(self, data: Bytes, start: i64, end: i64, time: i64) -> cython.void:
        if end - start < 58:
            return
        ip: i64 = start + (18 if be16(data, start + offsets.ETHERNET_TYPE) == n.ETHERTYPE_VLAN else 14)
        kind: i64 = be16(data, ip - 2)
        bth: i64 = ip + (28 if kind == n.ETHERTYPE_IPV4 else 48 if kind == n.ETHERTYPE_IPV6 else n.GRH_SIZE)
        if bth + n.BTH_SIZE > end:
            return
        if kind != n.ETHERTYPE_ROCE and not (
            (kind == n.ETHERTYPE_IPV4 or kind == n.ETHERTYPE_IPV6) and be16(data, bth - 6) == n.PORT_ROCE
        ):
            return
        key: i64 = _key(data, ip, bth)
        low: i64 = 0
        high: i64 = self.key_count - 1
        while low < high:
            middle: i64 = (low + high) >> 1
            if self.keys[middle] < key:
                low = middle + 1
            else:
                high = middle
        if self.keys[low] == key:
            self._packet(data, start, ip, bth, end, time, self.keyed[low])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _packet(
        self, data: Bytes, start: i64, ip: i64, bth: i64, end: i64, time: i64, number: i64
    ) -> cython.void:
        stream: i64 = number * c.STREAM_WIDTH
        index: i64 = self.streams[stream + c.LANE]
        lane: i64 = index * c.LANE_WIDTH
        row: i64 = index * c.COUNT_WIDTH
        lanes: Longs = self.lanes
        totals: Longs = self.totals
        streams: i64 = lanes[lane + c.STREAMS]
        behind: i64 = streams - 1 - (number - lanes[lane + c.FIRST_STREAM])
        sent: i64 = (lanes[lane + (c.QUEUED if self.is_local else c.PACKETS)] + behind) // streams
        near: i64 = sent if self.is_local else self.streams[stream + c.NEXT]
        psn: i64 = be24(data, bth + offsets.BTH_PSN)
        sequence: i64 = near + serial_distance(psn, self.streams[stream + c.FIRST_PSN] + near, 24)
        if -self.earlier <= sequence < 0:
            return  # It is a straggler from an earlier trial.
        template: i64 = -1
        if 0 <= sequence < sent:
            turn: i64 = self.cycles[lanes[lane + c.CYCLE] + sequence % lanes[lane + c.CYCLE_LENGTH]]
            template = (self.streams[stream + c.TEMPLATES] + turn) * c.TEMPLATE_WIDTH
        if template < 0 or not self._is_intact(data, ip, bth, end, template):
            totals[row + c.CORRUPTED] += 1
            self._note_arrival(index, end - start, time)
            return
        place: i64 = number * self.window + (sequence & (self.window - 1))
        if self.seen[place] == sequence + 1:
            totals[row + c.DUPLICATED] += 1
            return
        self.seen[place] = max(self.seen[place], sequence + 1)
        totals[row + c.INTACT] += 1
        self._note_arrival(index, end - start, time)
        if sequence < self.streams[stream + c.NEXT]:
            totals[row + c.REORDERED] += 1
        else:
            self.streams[stream + c.NEXT] = sequence + 1
        own: i64 = self.templates[template + c.FRAME]
        own_ip: i64 = own + self.templates[template + c.IP]
        before: i64 = _traffic_class(self.frames, own_ip, own_ip + bth - ip)
        after: i64 = _traffic_class(data, ip, bth)
        if after & 3 == n.ECN_CE and before & 3 != n.ECN_CE:
            totals[row + c.CE] += 1
        are_tagged: Flag = ip - start == 18 and own_ip - own == 18
        if (before ^ after) >> 2 or (are_tagged and (data[start + 14] ^ self.frames[own + 14]) >> 5):
            totals[row + c.REMARKED] += 1
        if self.is_local and sent - sequence < self.window:
            self._note_latency(index, max(time - self.departures[place], 1))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _is_intact(self, data: Bytes, ip: i64, bth: i64, end: i64, template: i64) -> Flag:
        """Say whether the ICRC, and all that it covers, are as they were sent."""
        frames: Bytes = self.frames
        own: i64 = self.templates[template + c.FRAME]
        own_ip: i64 = own + self.templates[template + c.IP]
        own_bth: i64 = own + self.templates[template + c.BTH]
        size: i64 = own + self.templates[template + c.ICRC] - own_bth
        if bth - ip != own_bth - own_ip or bth + size + n.ICRC_SIZE > end:
            return False
        crc: i64 = le32(frames, own_bth + size)
        index: i64
        for index in range(3):
            crc ^= self.changes[
                self.templates[template + c.CHANGES] + 256 * index + data[bth + offsets.BTH_PSN + index]
            ]
        if bth - ip == 28:
            if data[ip] != frames[own_ip] or data[ip + 9] != frames[own_ip + 9]:
                return False
            if not (
                same_bytes(data, ip + 2, frames, own_ip + 2, 6)
                and same_bytes(data, ip + 12, frames, own_ip + 12, 14)
            ):
                return False
        elif not (
            same_bytes(data, ip + 4, frames, own_ip + 4, 3)
            and same_bytes(data, ip + 8, frames, own_ip + 8, min(bth - ip, 46) - 8)
        ):
            return False
        return (
            crc == le32(data, bth + size)
            and be32(data, bth) == be32(frames, own_bth)
            and data[bth + offsets.BTH_ACKREQ] == frames[own_bth + offsets.BTH_ACKREQ]
            and same_bytes(data, bth + n.BTH_SIZE, frames, own_bth + n.BTH_SIZE, size - n.BTH_SIZE)
        )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _note_arrival(self, lane: i64, size: i64, time: i64) -> cython.void:
        row: i64 = lane * c.COUNT_WIDTH
        self.totals[row + c.RECEIVED_OCTETS] += size
        self.totals[row + c.FIRST_ARRIVAL] = self.totals[row + c.FIRST_ARRIVAL] or time
        self.totals[row + c.LAST_ARRIVAL] = max(self.totals[row + c.LAST_ARRIVAL], time)
        elapsed: i64 = max(time - self.origin_ns, 0)
        index: i64
        while elapsed >= self.bin_ns * c.BINS:
            self.bin_ns *= 2
            for index in range(self.lane_count * c.BINS):
                packets: i64 = self.bins[index]
                self.bins[index] = 0
                self.bins[index - index % c.BINS + index % c.BINS // 2] += packets
        self.bins[lane * c.BINS + elapsed // self.bin_ns] += 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _note_latency(self, lane: i64, latency: i64) -> cython.void:
        row: i64 = lane * c.COUNT_WIDTH
        self.totals[row + c.FASTEST] = min(self.totals[row + c.FASTEST] or latency, latency)
        self.totals[row + c.SLOWEST] = max(self.totals[row + c.SLOWEST], latency)
        shift: i64 = 0
        while latency >> shift >= 2 * c.STEPS:
            shift += 1
        self.buckets[lane * c.BUCKETS + min(shift * c.STEPS + (latency >> shift), c.BUCKETS - 1)] += 1
