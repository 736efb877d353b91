"""Puts transport packets into frames of InfiniBand or RoCE, and takes them out."""

from __future__ import annotations

import struct

import cython

from ibscope.traffic.endpoints import packets
from ibscope.wire import inet
from ibscope.wire.checksums import icrc, vcrc
from ibscope.wire.inet import IPV4_SIZE, UDP_SIZE, Path

if not cython.compiled:
    from ibscope.native import Bytes, Flag, WritableBytes, be16, bytes_of, copy_bytes, i64, le16, le32
    from ibscope.traffic.endpoints.packets import Packet, framed, transport_size, within
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets
    from ibscope.wire.checksums import checksum_of_sum, unchecked_vcrc, word_sum

_UDP_SIZE = cython.declare(i64, UDP_SIZE)
_WORDS = struct.Struct(">HHHH")
_ROUTE_SIZES = {
    n.IB_LOCAL: n.LRH_SIZE,
    n.IB_GLOBAL: n.GRH_SIZE,
    n.ROCE_V1: n.GRH_SIZE,
    n.ROCE_V2_IPV4: IPV4_SIZE + UDP_SIZE,
    n.ROCE_V2_IPV6: n.GRH_SIZE + UDP_SIZE,
}


class Route:
    """Wraps packets in the frames of one path, and unwraps the frames that come back along it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_native = path.carrier <= n.IB_GLOBAL
        if self.is_native:
            following = path.priority << 4 | (n.LNH_GRH if path.carrier == n.IB_GLOBAL else n.LNH_BTH)
            head = _WORDS.pack(following, path.destination_lid, 0, path.source_lid)
        else:
            head = inet.ethernet(path, n.ETHERTYPE_ROCE if path.carrier == n.ROCE_V1 else path.ip_ethertype)
        self.start = 0 if path.carrier == n.IB_LOCAL else len(head)  # of the ICRC's cover
        self.bth = self.start + _ROUTE_SIZES[path.carrier]
        self.trailer = n.ICRC_SIZE + n.VCRC_SIZE * self.is_native
        if path.carrier >= n.ROCE_V2_IPV4:
            head += inet.ip_header(path, n.IP_UDP, 0) + _WORDS.pack(path.port, n.PORT_ROCE, 0, 0)
        elif path.carrier != n.IB_LOCAL:
            head += inet.ip_header(path, n.IP_BTH, 0)
        self._head = head  # every frame's, but for lengths, identification and checksum
        self.carrier, self._source, self._lid = path.carrier, path.source, path.source_lid
        self._identification = 0

    def frame_size(self, opcode: i64, payload: i64) -> i64:
        return self.bth + transport_size(opcode, payload) + self.trailer

    def wrap(self, packet: Packet) -> bytes:
        frame: bytearray = framed(packet, self._head, self.trailer)
        data: WritableBytes = bytes_of(frame)
        covered: i64 = len(frame) - self.trailer
        self._identification += 1
        self.put_head(data, 0, covered, self._identification)
        self.put_trailer(data, 0, covered, icrc(frame, self.carrier, self.start, self.bth, covered))
        return bytes(frame)

    def put_head(self, data: WritableBytes, at: i64, covered: i64, identification: i64) -> cython.void:
        """Write all that precedes the BTH, for a frame that starts at `at` and has its ICRC at `covered`."""
        start: i64 = at + self.start
        udp: i64 = at + self.bth - _UDP_SIZE
        end: i64 = covered + n.ICRC_SIZE
        copy_bytes(data, at, self._head, 0, self.bth)
        if self.carrier != n.IB_LOCAL:
            finish_ip_header(data, start, end, identification)
        if self.carrier >= n.ROCE_V2_IPV4:
            put16(data, udp + offsets.UDP_LEN, end - udp)
        if self.is_native:
            put16(data, at + offsets.LRH_PKTLEN, end - at >> 2)

    def put_trailer(self, data: WritableBytes, at: i64, covered: i64, crc: i64) -> cython.void:
        """Write this ICRC at `covered`, and then any VCRC of the frame that starts at `at`."""
        end: i64 = covered + n.ICRC_SIZE
        data[covered], data[covered + 1] = crc & 255, crc >> 8 & 255
        data[covered + 2], data[covered + 3] = crc >> 16 & 255, crc >> 24
        if self.is_native:
            crc = unchecked_vcrc(data, at, end)
            data[end], data[end + 1] = crc & 255, crc >> 8

    def unwrap(self, frame: bytes) -> Packet | None:
        """Return the frame's packet, or None if it is damaged or for another host. CE is given as FECN."""
        data: Bytes = frame
        size: i64 = len(frame)
        start: i64 = self.start
        if not self.is_native:
            start = 18 if size >= 14 and be16(data, offsets.ETHERNET_TYPE) == n.ETHERTYPE_VLAN else 14
        bth: i64 = self.bth + start - self.start
        if size < bth + n.BTH_SIZE + self.trailer:
            return None
        end: i64
        ecn: i64
        is_ours: Flag
        if self.is_native:
            end, ecn = 4 * (be16(data, offsets.LRH_PKTLEN) & 0x7FF), 0
            is_ours = be16(data, offsets.LRH_DLID) == self._lid and vcrc(frame, 0, size - 2) == le16(
                data, size - 2
            )
        elif self.carrier == n.ROCE_V2_IPV4:
            end, ecn = start + be16(data, start + offsets.IPV4_LEN), data[start + offsets.IPV4_TOS] & 3
            is_ours = frame[
                start + offsets.IPV4_DST : start + offsets.IPV4_DST + 4
            ] == self._source and not _ipv4_checksum(data, start)
        else:
            end, ecn = start + n.GRH_SIZE + be16(data, start + offsets.GRH_PAYLEN), data[start + 1] >> 4 & 3
            is_ours = frame[start + offsets.GRH_DGID : start + n.GRH_SIZE] == self._source
        if self.carrier >= n.ROCE_V2_IPV4 and be16(data, bth - _UDP_SIZE + offsets.UDP_DPORT) != n.PORT_ROCE:
            return None
        covered: i64 = end - n.ICRC_SIZE
        if not is_ours or not bth + n.BTH_SIZE <= covered <= size - n.ICRC_SIZE:
            return None
        if icrc(frame, self.carrier, start, bth, covered) != le32(data, covered):
            return None
        packet: Packet | None = within(frame, bth, covered)
        if packet is not None and ecn == n.ECN_CE:
            packet.congestion |= packets.FECN
        return packet

    def reseal(self, frame: bytearray, keeps_icrc: bool = False) -> None:
        """Repairs the checksums of a frame from `wrap` that was changed."""
        end = len(frame) - self.trailer
        if self.path.carrier == n.ROCE_V2_IPV4:
            inet.repair_ipv4(frame, self.start)
        if not keeps_icrc:
            frame[end : end + 4] = icrc(frame, self.path.carrier, self.start, self.bth, end).to_bytes(
                4, "little"
            )
        if self.is_native:
            frame[-2:] = vcrc(frame, 0, len(frame) - 2).to_bytes(2, "little")


def finish_ip_header(data: WritableBytes, start: i64, end: i64, identification: i64) -> cython.void:
    """Set the length in a plain IP header or a GRH, and IPv4's identification and checksum."""
    if data[start] >> 4 == 4:
        put16(data, start + offsets.IPV4_LEN, end - start)
        put16(data, start + offsets.IPV4_ID, identification)
        put16(data, start + offsets.IPV4_CHKSUM, 0)
        put16(data, start + offsets.IPV4_CHKSUM, _ipv4_checksum(data, start))
    else:
        put16(data, start + offsets.GRH_PAYLEN, end - start - n.GRH_SIZE)


def put16(data: WritableBytes, at: i64, value: i64) -> cython.void:
    data[at], data[at + 1] = value >> 8 & 255, value & 255


@cython.cfunc
@cython.exceptval(check=False)
def _ipv4_checksum(data: Bytes, start: i64) -> i64:
    return checksum_of_sum(word_sum(data, start, start + offsets.IPV4_DST + 4))
