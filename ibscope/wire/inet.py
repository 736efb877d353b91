"""Builds and locates Ethernet, IP, UDP, ARP and neighbour discovery headers, and computes their checksum."""

import struct
from typing import NamedTuple

from ibscope.native import be16
from ibscope.wire import numbers as n
from ibscope.wire import offsets

IPV4_SIZE, IPV6_SIZE, UDP_SIZE, TCP_SIZE, ETHERNET_SIZE, VLAN_SIZE = 20, 40, 8, 20, 14, 4
SHORTEST_FRAME = 60
BROADCAST_MAC = b"\xff" * 6
PLAIN_IPV4 = 0x45  # the first byte of an IPv4 header without options
ND_SOLICITATION, ND_ADVERTISEMENT = 135, 136
ND_SOURCE_OPTION, ND_TARGET_OPTION = 1, 2
ND_HOP_LIMIT = 255
ARP_REQUEST, ARP_REPLY = 1, 2
CHECKSUM_OFFSETS = {
    n.IP_UDP: offsets.UDP_CHKSUM,
    n.IP_TCP: offsets.TCP_CHKSUM,
    n.IP_ICMP: offsets.ICMP_CHKSUM,
    n.IP_ICMPV6: offsets.ICMPV6_CKSUM,
}
_IPV4 = struct.Struct(">BBHHHBBH4s4s")
_IPV6 = struct.Struct(">IHBB16s16s")
_DONT_FRAGMENT = 0x4000
_MORE_FRAGMENTS_AND_OFFSET = 0x3FFF
_ARP_ETHERNET = 1
_ND_SOLICITED_AND_OVERRIDE = 0x6000_0000
_TAGS = {each.to_bytes(2) for each in (n.ETHERTYPE_VLAN, n.ETHERTYPE_SERVICE_VLAN, n.ETHERTYPE_OLD_QINQ)}
_SHORTEST_SEGMENTS = {n.IP_UDP: UDP_SIZE, n.IP_TCP: TCP_SIZE}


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


def group_mac(group: bytes) -> bytes:
    """Return the MAC address of an IPv4 or IPv6 multicast group."""
    return b"\1\0\x5e" + bytes([group[1] & 0x7F]) + group[2:] if len(group) == 4 else b"\x33\x33" + group[12:]


def solicited_node_group(address: bytes) -> bytes:
    return bytes.fromhex("ff0200000000000000000001ff") + address[-3:]


def checksum(data: bytes | bytearray) -> int:
    """Return the Internet checksum (RFC 1071) of the data, which is 0 if it holds a good one.

    Since 2**16 is 1 modulo 0xFFFF, the sum of the 16-bit words is the remainder of the whole number.
    """
    return -(int.from_bytes(data) << 8 * (len(data) & 1)) % 0xFFFF


def segment_checksum(addresses: bytes, protocol: int, segment: bytes) -> int:
    """Return the checksum of a TCP, UDP or ICMPv6 segment and its pseudo-header."""
    return checksum(addresses + struct.pack(">HH", protocol, len(segment)) + segment)


def ethernet(path: Path, ethertype: int) -> bytes:
    tag = b"" if path.vlan is None else struct.pack(">HH", n.ETHERTYPE_VLAN, path.priority << 13 | path.vlan)
    return path.destination_mac + path.source_mac + tag + ethertype.to_bytes(2)


def ip_header(path: Path, protocol: int, size: int, identification: int = 0) -> bytes:
    """Build the IP header for `size` bytes of payload. A GRH has IPv6's layout, so this builds that too."""
    if len(path.source) == 16:
        return _IPV6.pack(6 << 28 | path.tos << 20, size, protocol, path.ttl, path.source, path.destination)
    fields = (
        PLAIN_IPV4,
        path.tos,
        IPV4_SIZE + size,
        identification & 0xFFFF,
        _DONT_FRAGMENT,
        path.ttl,
        protocol,
    )
    addresses = path.source, path.destination
    return _IPV4.pack(*fields, checksum(_IPV4.pack(*fields, 0, *addresses)), *addresses)


def ip_packet(path: Path, protocol: int, segment: bytes, identification: int = 0) -> bytes:
    """Put an IP header before a UDP, TCP or ICMP segment, and fill in its checksum, which must be zero."""
    if protocol == n.IP_ICMP:
        value = checksum(segment)
    else:
        value = segment_checksum(path.source + path.destination, protocol, segment)
    if protocol == n.IP_UDP:
        value = value or 0xFFFF  # 0 would mean that there is no checksum
    at, header = CHECKSUM_OFFSETS[protocol], ip_header(path, protocol, len(segment), identification)
    return header + segment[:at] + value.to_bytes(2) + segment[at + 2 :]


def arp_header(link_address_size: int, operation: int) -> bytes:
    """Build the part of an ARP message before its addresses, for Ethernet or IPoIB."""
    hardware = _ARP_ETHERNET if link_address_size == 6 else n.ARP_INFINIBAND
    return struct.pack(">HHBBH", hardware, n.ETHERTYPE_IPV4, link_address_size, 4, operation)


def resolution(path: Path, link_address: bytes, asker: bytes | None = None) -> tuple[int, bytes]:
    """Build the ARP or neighbour discovery packet that asks for the path's destination.

    With `asker`, a link address, it is the answer to that host. The ethertype is returned first.
    """
    if len(path.source) == 4:
        header = arp_header(len(link_address), ARP_REPLY if asker else ARP_REQUEST)
        target = (asker or bytes(len(link_address))) + path.destination
        return n.ETHERTYPE_ARP, header + link_address + path.source + target
    if asker:
        body = struct.pack(
            ">B3xI16sB", ND_ADVERTISEMENT, _ND_SOLICITED_AND_OVERRIDE, path.source, ND_TARGET_OPTION
        )
    else:
        body = struct.pack(">B7x16sB", ND_SOLICITATION, path.destination, ND_SOURCE_OPTION)
        path = path._replace(destination=solicited_node_group(path.destination))
    units = (2 + len(link_address) + 7) // 8  # an option's length counts units of 8 bytes
    body += bytes([units]) + link_address.rjust(8 * units - 2, b"\0")
    return n.ETHERTYPE_IPV6, ip_packet(path._replace(ttl=ND_HOP_LIMIT, tos=0), n.IP_ICMPV6, body)


def resolution_frame(path: Path, asker: bytes | None = None) -> bytes:
    """Build the Ethernet frame for `resolution`. A question goes to the broadcast or group address."""
    ethertype, packet = resolution(path, path.source_mac, asker)
    if not asker:
        is_arp = ethertype == n.ETHERTYPE_ARP
        everyone = BROADCAST_MAC if is_arp else group_mac(solicited_node_group(path.destination))
        path = path._replace(destination_mac=everyone)
    return (ethernet(path, ethertype) + packet).ljust(SHORTEST_FRAME, b"\0")


class Layout(NamedTuple):
    """Where the outer headers of an Ethernet frame begin. An offset is 0 for a header that it lacks."""

    ip: int = 0  # The offset of the IP header or the GRH.
    source: bytes = b""
    destination: bytes = b""
    end: int = 0  # The offset of the IP packet's end, where Ethernet's pad begins.
    protocol: int = 0  # UDP or TCP; 0 for any other, for a fragment, and after IP options
    transport: int = 0
    carrier: int = 0  # The version of RoCE, or 0 for other traffic.
    bth: int = 0


def after_ethernet(frame: bytes | bytearray) -> int:
    """Return where the network header begins, in a frame with at most one 802.1Q tag."""
    ethertype = int.from_bytes(frame[offsets.ETHERNET_TYPE : ETHERNET_SIZE])
    return ETHERNET_SIZE + VLAN_SIZE * (ethertype == n.ETHERTYPE_VLAN)


def layout_of(frame: bytes | bytearray) -> Layout:
    ip = ETHERNET_SIZE
    while bytes(frame[ip - 2 : ip]) in _TAGS:
        ip += VLAN_SIZE
    ethertype, size = int.from_bytes(frame[ip - 2 : ip]), len(frame)
    if ethertype == n.ETHERTYPE_IPV4 and size >= ip + IPV4_SIZE:
        at, transport, carrier = ip + offsets.IPV4_SRC, ip + IPV4_SIZE, n.ROCE_V2_IPV4
        is_plain = (
            frame[ip] == PLAIN_IPV4 and not be16(frame, ip + offsets.IPV4_FLAGS) & _MORE_FRAGMENTS_AND_OFFSET
        )
        length, protocol = be16(frame, ip + offsets.IPV4_LEN), frame[ip + offsets.IPV4_PROTO] * is_plain
        end = ip + length
    elif ethertype in (n.ETHERTYPE_IPV6, n.ETHERTYPE_ROCE) and size >= ip + IPV6_SIZE:
        at, transport = ip + offsets.IPV6_SRC, ip + IPV6_SIZE
        carrier = n.ROCE_V1 if ethertype == n.ETHERTYPE_ROCE else n.ROCE_V2_IPV6
        length, protocol = be16(frame, ip + offsets.IPV6_PLEN), frame[ip + offsets.IPV6_NH]
        end = transport + length
    else:
        return Layout()
    end = end if length else size  # TCP above 64 KiB has no length before it is cut up
    middle, bth, port_at = (at + transport) // 2, 0, transport + offsets.UDP_DPORT
    if carrier == n.ROCE_V1:
        protocol, bth = 0, transport
    elif protocol == n.IP_UDP and int.from_bytes(frame[port_at : port_at + 2]) == n.PORT_ROCE:
        bth = transport + UDP_SIZE
    if not bth + n.BTH_SIZE + n.ICRC_SIZE <= end <= size:
        bth = 0
    if protocol not in _SHORTEST_SEGMENTS or not transport + _SHORTEST_SEGMENTS[protocol] <= end <= size:
        protocol = 0
    source, destination = bytes(frame[at:middle]), bytes(frame[middle:transport])
    return Layout(ip, source, destination, min(end, size), protocol, transport, carrier * bool(bth), bth)


def tcp_data(frame: bytes, layout: Layout) -> int:
    """Return where a TCP segment's data begins."""
    header_size = 4 * (frame[layout.transport + offsets.TCP_DATAOFS] >> 4)
    return min(layout.transport + max(header_size, TCP_SIZE), layout.end)


def repair_ipv4(frame: bytearray, ip: int) -> None:
    at = ip + offsets.IPV4_CHKSUM
    frame[at : at + 2] = bytes(2)
    frame[at : at + 2] = checksum(frame[ip : ip + IPV4_SIZE]).to_bytes(2)


def repair_ip(frame: bytearray, layout: Layout) -> None:
    """Recompute the checksum of an IPv4 header without options. Any other header stays as it is."""
    if len(layout.source) == 4 and frame[layout.ip] == PLAIN_IPV4:
        repair_ipv4(frame, layout.ip)


def repair_transport(frame: bytearray, layout: Layout) -> None:
    """Recompute the TCP or UDP checksum. A UDP datagram that has none stays without."""
    at = layout.transport + CHECKSUM_OFFSETS.get(layout.protocol, 0)
    if layout.protocol == n.IP_TCP or (layout.protocol and any(frame[at : at + 2])):
        frame[at : at + 2] = bytes(2)
        addresses = bytes(frame[layout.transport - 2 * len(layout.source) : layout.transport])
        value = segment_checksum(addresses, layout.protocol, bytes(frame[layout.transport : layout.end]))
        frame[at : at + 2] = (value or 0xFFFF * (layout.protocol == n.IP_UDP)).to_bytes(2)


def mark_congestion(frame: bytearray, at: int) -> bool:
    """Set CE in the IP header or GRH at `at` if the packet is ECN-capable, and return whether it is."""
    shift = 0 if frame[at] >> 4 == 4 else 4
    is_capable = bool(frame[at + 1] >> shift & 3)
    frame[at + 1] |= (n.ECN_CE * is_capable) << shift
    return is_capable
