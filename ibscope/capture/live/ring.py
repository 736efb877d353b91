"""The hot loop that turns the blocks of a packet socket's ring into pcap records."""

import sys
from mmap import mmap

import cython

if not cython.compiled:
    from ibscope.capture import constants as record
    from ibscope.capture.live import constants as ring
    from ibscope.native import Bytes, Flag, WritableBytes, be16, be32, bytes_of, copy_bytes, i64, le16, le32


@cython.final
@cython.cclass
class Unloader:
    """Copies a ring's packets into pcap records, each of which is shorter than its place in the ring."""

    packets = cython.declare(i64, visibility="readonly")
    owner: object
    target: WritableBytes
    room: i64
    link: i64
    snaplen: i64
    big_endian: Flag

    def __init__(self, records: bytearray, link: i64, snaplen: i64) -> None:
        self.owner = records
        self.target = bytes_of(records)
        self.room = len(records)
        self.link = link
        self.snaplen = snaplen
        self.big_endian = sys.byteorder == "big"
        self.packets = 0

    def unload(self, memory: mmap, block: i64, size: i64, out: i64) -> i64:
        """Stores a block's packets from `out` on, as nanosecond records, and returns where they end."""
        if block + size > len(memory) or out + size > self.room:
            raise ValueError("the block does not fit")
        data: Bytes = bytes_of(memory)
        end: i64 = block + size
        with cython.nogil:
            left: i64 = self._u32(data, block + ring.BLOCK_PACKETS)
            at: i64 = block + self._u32(data, block + ring.BLOCK_FIRST)
            while left and at + ring.HEADER_SIZE <= end:
                start: i64 = at + self._u16(data, at + ring.DATA)
                captured: i64 = self._u32(data, at + ring.CAPTURED)
                if start + captured > end or out + ring.HEADER_SIZE + captured > self.room:
                    break
                out = self._record(data, at, start, captured, out)
                at += self._u32(data, at + ring.NEXT)
                left -= 1
                self.packets += 1
        return out

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _record(self, data: Bytes, at: i64, start: i64, captured: i64, out: i64) -> i64:
        body: i64 = out + 16
        status: i64 = self._u32(data, at + ring.STATUS)
        added: i64 = 0
        if self.link == record.LINK_COOKED:
            added = ring.COOKED_SIZE
            self._cooked_header(data, at, body)
            copy_bytes(self.target, body + added, data, start, captured)
        elif self.link == record.LINK_ETHERNET and status & ring.STATUS_VLAN_TAG and captured >= 12:
            # The kernel or the adapter took the outer tag off, and reports it beside the frame.
            added = 4
            copy_bytes(self.target, body, data, start, 12)
            self._put16(
                body + 12, self._u16(data, at + ring.VLAN_TYPE) if status & ring.STATUS_VLAN_TYPE else 0x8100
            )
            self._put16(body + 14, self._u32(data, at + ring.VLAN_TAG))
            copy_bytes(self.target, body + 16, data, start + 12, captured - 12)
        else:
            copy_bytes(self.target, body, data, start, captured)
        captured = min(captured + added, self.snaplen)
        self._put32(out, self._u32(data, at + ring.SECONDS))
        self._put32(out + 4, self._u32(data, at + ring.NANOSECONDS))
        self._put32(out + 8, captured)
        self._put32(out + 12, self._u32(data, at + ring.LENGTH) + added)
        return body + captured

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _cooked_header(self, data: Bytes, at: i64, out: i64) -> cython.void:
        length: i64 = data[at + ring.ADDRESS_LENGTH]
        self._put16(out, data[at + ring.PACKET_TYPE])
        self._put16(out + 2, self._u16(data, at + ring.HARDWARE))
        self._put16(out + 4, length)
        self._put32(out + 6, 0)
        self._put32(out + 10, 0)
        copy_bytes(self.target, out + 6, data, at + ring.ADDRESS, min(length, 8))
        self._put16(out + 14, be16(data, at + ring.PROTOCOL))

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _u16(self, data: Bytes, at: i64) -> i64:
        return be16(data, at) if self.big_endian else le16(data, at)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _u32(self, data: Bytes, at: i64) -> i64:
        return be32(data, at) if self.big_endian else le32(data, at)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _put16(self, at: i64, value: i64) -> cython.void:
        """Store two bytes in network order."""
        target: WritableBytes = self.target
        target[at] = value >> 8 & 0xFF
        target[at + 1] = value & 0xFF

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _put32(self, at: i64, value: i64) -> cython.void:
        """Store four bytes in little-endian order, which our pcap header announces."""
        target: WritableBytes = self.target
        target[at] = value & 0xFF
        target[at + 1] = value >> 8 & 0xFF
        target[at + 2] = value >> 16 & 0xFF
        target[at + 3] = value >> 24 & 0xFF
