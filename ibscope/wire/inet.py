"""Ethernet and IP headers."""

import struct
from typing import NamedTuple

from ibscope.wire import numbers as n

IPV4_SIZE, IPV6_SIZE, UDP_SIZE, ETHERNET_SIZE, VLAN_SIZE = 20, 40, 8, 14, 4
SHORTEST_FRAME = 60
_IPV4 = struct.Struct(">BBHHHBBH4s4s")
_IPV6 = struct.Struct(">IHBB16s16s")
_DONT_FRAGMENT = 0x4000


class Path(NamedTuple):
    """One direction's addresses and markings."""

    carrier: int  # one of wire.numbers; for TCP, the RoCE v2 of its IP version
    source: bytes  # an IP address, or a GID
    destination: bytes
    source_mac: bytes = bytes(6)
    destination_mac: bytes = bytes(6)
    source_lid: int = 0xFFFF
    destination_lid: int = 0xFFFF
    vlan: int | None = None
    priority: int = 0
    tos: int = 0
    ttl: int = 64
    port: int = 0xC000

    @property
    def ip_ethertype(self) -> int:
        return n.ETHERTYPE_IPV4 if len(self.source) == 4 else n.ETHERTYPE_IPV6

    def reversed(self) -> "Path":
        return self._replace(
            source=self.destination,
            destination=self.source,
            source_mac=self.destination_mac,
            destination_mac=self.source_mac,
            source_lid=self.destination_lid,
            destination_lid=self.source_lid,
        )


def as_gid(address: bytes) -> bytes:
    return address if len(address) == 16 else bytes(10) + b"\xff\xff" + address


def checksum(data: bytes | bytearray) -> int:
    """Of an even number of bytes, 2**16 being 1 modulo 0xFFFF; an odd last byte is a word's high half."""
    return -(int.from_bytes(data) << 8 * (len(data) & 1)) % 0xFFFF


def ethernet(path: Path, ethertype: int) -> bytes:
    tag = b"" if path.vlan is None else struct.pack(">HH", n.ETHERTYPE_VLAN, path.priority << 13 | path.vlan)
    return path.destination_mac + path.source_mac + tag + ethertype.to_bytes(2)


def after_ethernet(frame: bytes | bytearray) -> int:
    return ETHERNET_SIZE + VLAN_SIZE * (int.from_bytes(frame[12:14]) == n.ETHERTYPE_VLAN)


def ip_header(path: Path, protocol: int, size: int, identification: int = 0) -> bytes:
    """For `size` bytes of payload. A GRH has IPv6's layout."""
    if len(path.source) == 16:
        return _IPV6.pack(6 << 28 | path.tos << 20, size, protocol, path.ttl, path.source, path.destination)
    fields = 0x45, path.tos, IPV4_SIZE + size, identification & 0xFFFF, _DONT_FRAGMENT, path.ttl, protocol
    header = _IPV4.pack(*fields, 0, path.source, path.destination)
    return header[:10] + checksum(header).to_bytes(2) + header[12:]


def repair_ipv4(frame: bytearray, at: int) -> None:
    frame[at + 10 : at + 12] = bytes(2)
    frame[at + 10 : at + 12] = checksum(frame[at : at + IPV4_SIZE]).to_bytes(2)


def segment_checksum(addresses: bytes, protocol: int, segment: bytes) -> int:
    """Of TCP, UDP or ICMPv6; 0 if the segment holds a good one."""
    return checksum(addresses + struct.pack(">HH", protocol, len(segment)) + segment)


def with_checksum(path: Path, protocol: int, segment: bytes, at: int) -> bytes:
    """`segment` has zeros at `at`."""
    covered = protocol != n.IP_ICMP
    value = (
        segment_checksum(path.source + path.destination, protocol, segment) if covered else checksum(segment)
    )
    if protocol == n.IP_UDP:
        value = value or 0xFFFF  # 0 would mean none
    return segment[:at] + value.to_bytes(2) + segment[at + 2 :]


def mark_congestion(frame: bytearray, at: int) -> bool:
    """Sets CE in the IP header or GRH at `at`, if its sender can take it."""
    shift = 0 if frame[at] >> 4 == 4 else 4
    is_capable = bool(frame[at + 1] >> shift & 3)
    frame[at + 1] |= (n.ECN_CE * is_capable) << shift
    return is_capable
