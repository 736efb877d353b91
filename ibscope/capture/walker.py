"""The hot loop that finds the records in a chunk of a pcap, pcapng or ERF file."""

from typing import Any

import cython

if not cython.compiled:
    from ibscope import limits
    from ibscope.capture import constants as record
    from ibscope.native import (
        Bytes,
        Flag,
        Longs,
        be16,
        be32,
        bytes_of,
        i64,
        le16,
        le32,
        longs_of,
        prefetch,
        scratch_bytes,
        serial_distance,
        u64,
    )


@cython.final
@cython.cclass
class Walker:
    """Fills `table` from `chunk`. Each walk stops at an incomplete record, a full table or damage."""

    at = cython.declare(i64, visibility="public")
    count = cython.declare(i64, visibility="readonly")
    dropped = cython.declare(
        i64, visibility="readonly"
    )  # packets that the records say were lost between them
    damage = cython.declare(object, visibility="readonly")
    owners: tuple[object, object]
    data: Bytes
    size: i64
    table: Longs
    big_endian: Flag

    def __init__(self, chunk: bytearray, table: Any) -> None:
        self.owners = (chunk, table)
        self.data = bytes_of(chunk)
        self.size = len(chunk)
        self.table = longs_of(table)
        self.at = 0
        self.count = self.dropped = 0
        self.damage = None

    def pcap(self, big_endian: Flag, tick_ns: i64, link: i64) -> None:
        self.big_endian = big_endian
        captured: i64 = 0
        blank: Flag = False
        joined: Flag = False
        with cython.nogil:
            while self.at + 16 <= self.size and self.count < record.ROWS_PER_CHUNK:
                at: i64 = self.at
                prefetch(self.data, at + record.PREFETCH_BYTES)
                prefetch(self.data, at + record.PREFETCH_BYTES + 64)
                captured = self._u32(at + 8)
                length: i64 = self._u32(at + 12)
                time: i64 = self._u32(at) * 1_000_000_000 + self._u32(at + 4) * tick_ns
                blank = length == 0 and captured == 0 and time == 0
                # Another file's header would pass for an empty record whose time is the magic number.
                joined = captured == 0 and (
                    be16(self.data, at) == 0xA1B2 or le16(self.data, at + 2) == 0xA1B2
                )
                if blank or joined or captured > limits.PACKET_BYTES or at + 16 + captured > self.size:
                    break
                self._add(at + 16, captured, length, time, link, 0)
                self.at = at + 16 + captured
        if blank:
            self.damage = "zeros stand where a record should be"
        elif joined:
            self.damage = "a file header stands where a record should be"
        elif captured > limits.PACKET_BYTES:
            self.damage = _too_long("record", captured, limits.PACKET_BYTES)

    def erf(self) -> None:
        size: i64 = record.ERF_SIZE
        with cython.nogil:
            while self.at + record.ERF_SIZE <= self.size and self.count < record.ROWS_PER_CHUNK:
                size = be16(self.data, self.at + 10)
                if size < record.ERF_SIZE or self.at + size > self.size:
                    break
                if self.data[self.at + 8] & 0x7F != record.ERF_PADDING:
                    self._add(self.at, size, size, record.NO_TIME, record.LINK_ERF, 0)
                self.at += size
        if size < record.ERF_SIZE:
            self.damage = f"a record length of {size} is shorter than an ERF header"

    def pcapng(self, big_endian: Flag, interfaces: Any) -> None:
        """Walk pcapng blocks. It leaves a section, interface or statistics block to the caller."""
        self.big_endian = big_endian
        described: Longs = longs_of(interfaces)
        interface_count: i64 = len(interfaces)
        with cython.nogil:
            while self.at + 12 <= self.size and self.count < record.ROWS_PER_CHUNK:
                prefetch(self.data, self.at + record.PREFETCH_BYTES)
                prefetch(self.data, self.at + record.PREFETCH_BYTES + 64)
                kind: i64 = self._u32(self.at)
                if kind in (record.BLOCK_SECTION, record.BLOCK_INTERFACE, record.BLOCK_STATISTICS):
                    break
                size: i64 = self._block_size()
                if size == 0 or not self._block(kind, size, described, interface_count):
                    break
                self.at += size

    def block_size(self, big_endian: Flag) -> i64:
        """Return the size of the pcapng block at `at`; 0 if it is incomplete or damaged."""
        self.big_endian = big_endian
        return self._block_size()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _block_size(self) -> i64:
        size: i64 = self._u32(self.at + 4)
        if size > limits.BLOCK_BYTES:
            with cython.gil:
                self.damage = _too_long("block", size, limits.BLOCK_BYTES)
        elif size < 12 or size & 3:
            with cython.gil:
                self.damage = f"a block length of {size} is impossible"
        elif self.at + size <= self.size:
            if self._u32(self.at + size - 4) == size:
                return size
            with cython.gil:
                self.damage = "the lengths at a block's two ends differ"
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _block(self, kind: i64, size: i64, described: Longs, interface_count: i64) -> Flag:
        simple: Flag = kind == record.BLOCK_SIMPLE_PACKET
        if not simple and kind != record.BLOCK_PACKET and kind != record.BLOCK_OLD_PACKET:
            return True
        at: i64 = self.at
        start: i64 = at + (12 if simple else 28)
        room: i64 = at + size - 4 - start
        if room < 0:
            with cython.gil:
                self.damage = "a packet block is shorter than its own header"
            return False
        interface: i64 = 0
        if kind == record.BLOCK_PACKET:
            interface = self._u32(at + 8)
        elif not simple:
            interface = be16(self.data, at + 8) if self.big_endian else le16(self.data, at + 8)
        if interface >= interface_count:
            with cython.gil:
                self.damage = f"a packet names interface {interface}, which the file does not describe"
            return False
        entry: i64 = interface * record.IF_WIDTH
        length: i64 = self._u32(start - 4)
        time: i64 = record.NO_TIME
        captured: i64 = min(length, room)
        if not simple:
            captured = self._u32(at + 20)
            high: u64 = self._u32(at + 12)
            low: u64 = self._u32(at + 16)
            time = _nanoseconds(
                high << 32 | low,
                described[entry + record.IF_TICKS_PER_SECOND],
                described[entry + record.IF_OFFSET_SECONDS],
            )
        elif described[entry + record.IF_SNAPLEN]:
            captured = min(captured, described[entry + record.IF_SNAPLEN])
        if captured > min(room, limits.PACKET_BYTES):
            with cython.gil:
                self.damage = _too_long("packet", captured, min(room, limits.PACKET_BYTES))
            return False
        row: i64 = self.count * record.WIDTH
        self._add(start, captured, length, time, described[entry + record.IF_LINK], interface)
        if not simple:
            self.table[row + record.OPTIONS] = start + (captured + 3 & ~3)
            self.table[row + record.OPTIONS_END] = start + room
            self._count_drops(start + (captured + 3 & ~3), start + room)
        return True

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _count_drops(self, at: i64, end: i64) -> cython.void:
        """Add the drop count among a pcapng packet's options. One that needs over 32 bits means unknown."""
        while at + 12 <= end:
            code: i64 = be16(self.data, at) if self.big_endian else le16(self.data, at)
            size: i64 = be16(self.data, at + 2) if self.big_endian else le16(self.data, at + 2)
            if code == 0:
                return
            if code == record.OPTION_DROP_COUNT and size == 8:
                if not self._u32(at + (4 if self.big_endian else 8)):
                    self.dropped += self._u32(at + (8 if self.big_endian else 4))
                return
            at += 4 + (size + 3 & ~3)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _u32(self, at: i64) -> i64:
        return be32(self.data, at) if self.big_endian else le32(self.data, at)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _add(
        self, start: i64, captured: i64, length: i64, time: i64, link: i64, interface: i64
    ) -> cython.void:
        table: Longs = self.table
        row: i64 = self.count * record.WIDTH
        table[row + record.START] = start
        table[row + record.CAPTURED] = captured
        table[row + record.LENGTH] = max(length, captured)
        table[row + record.TIME] = time
        table[row + record.LINK] = link
        table[row + record.INTERFACE] = interface
        table[row + record.ERF] = -1
        table[row + record.OPTIONS] = table[row + record.OPTIONS_END] = 0
        self.count += 1
        if link == record.LINK_ERF:
            self._unwrap_erf(row)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _unwrap_erf(self, row: i64) -> cython.void:
        """Skip a record's ERF headers, and take its link type and time from them if they are whole."""
        data: Bytes = self.data
        table: Longs = self.table
        header: i64 = table[row + record.START]
        end: i64 = header + table[row + record.CAPTURED]
        start: i64 = header + record.ERF_SIZE
        if start > end:
            return
        extended: i64 = data[header + 8] & 0x80
        while extended:
            if start + 8 > end:
                return
            extended = data[start] & 0x80
            start += 8
        kind: i64 = data[header + 8] & 0x7F
        link: i64 = record.LINK_ERF_TYPE + kind
        if kind == record.ERF_INFINIBAND:
            link = record.LINK_INFINIBAND
        elif kind == record.ERF_IPV4 or kind == record.ERF_IPV6:
            link = record.LINK_RAW
        elif kind == record.ERF_ETHERNET or kind == 11 or kind == 16 or kind == 20:  # and its coloured forms
            link = record.LINK_ETHERNET
            start = min(start + 2, end)
        if kind > 20 or not record.ERF_COLOURED >> kind & 1:
            self.dropped += be16(data, header + 12)
        # rlen may count padding that was never stored, so only wlen is trusted.
        length: i64 = be16(data, header + 14)
        table[row + record.START] = start
        table[row + record.CAPTURED] = min(end - start, length)
        table[row + record.LENGTH] = length
        table[row + record.LINK] = link
        table[row + record.ERF] = header
        table[row + record.TIME] = _erf_time(
            le32(data, header + 4), le32(data, header), table[row + record.TIME]
        )


def with_room(kept: bytearray, room: i64) -> bytearray:
    """Return a copy of `kept`, followed by `room` bytes that the caller must fill or cut off."""
    grown = scratch_bytes(len(kept) + room)
    grown[: len(kept)] = kept
    return grown


def _too_long(what: str, claimed: int, limit: int) -> str:
    return f"a {what} length of {claimed:,} bytes is above the limit of {limit:,}"


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _erf_time(seconds: i64, fraction: i64, outer: i64) -> i64:
    if outer != record.NO_TIME:
        # ibdump writes microseconds × 4295, up to 8 µs late; its pcap time is the exact one.
        microseconds: i64 = outer % 1_000_000_000 // 1000
        by_ibdump: Flag = outer % 1000 == 0 and serial_distance(microseconds * 4295, fraction, 32) == 0
        if (by_ibdump and 0 <= seconds - outer // 1_000_000_000 <= 1) or (seconds == 0 and fraction == 0):
            return outer
    return seconds * 1_000_000_000 + ((fraction * 1_000_000_000 >> 31) + 1 >> 1)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _nanoseconds(ticks: u64, per_second: u64, offset: i64) -> i64:
    """Convert a pcapng time to nanoseconds, clamped to the years 1970–2242."""
    last_second: i64 = 1
    last_second = (last_second << 33) - 1
    whole: u64 = ticks // per_second
    seconds: i64 = last_second if whole >> 40 else whole
    seconds = min(seconds + offset, last_second)
    if seconds < 0:
        return 0
    fraction: u64 = ticks % per_second
    while per_second >> 34:
        step: u64 = 2 if per_second % 10 else 10
        fraction //= step
        per_second //= step
    nanoseconds: i64 = fraction * 1_000_000_000 // per_second
    return seconds * 1_000_000_000 + nanoseconds
