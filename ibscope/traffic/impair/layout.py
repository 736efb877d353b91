"""Where the outer headers of another host's frame are, and their checksums."""

from typing import NamedTuple

from ibscope.wire import inet
from ibscope.wire import numbers as n
from ibscope.wire.inet import IPV4_SIZE, IPV6_SIZE, UDP_SIZE

TCP_SIZE = 20
_TAGS = {each.to_bytes(2) for each in (n.ETHERTYPE_VLAN, n.ETHERTYPE_SERVICE_VLAN, n.ETHERTYPE_OLD_QINQ)}
_ROCE_PORT = n.PORT_ROCE.to_bytes(2)
_CHECKSUM_AT = {n.IP_UDP: 6, n.IP_TCP: 16}


class Layout(NamedTuple):
    """Offsets; 0 for what the frame lacks. A fragment, or a packet with IP options, has no `protocol`."""

    ip: int = 0  # or the GRH
    source: bytes = b""
    destination: bytes = b""
    end: int = 0  # Ethernet's pad follows
    protocol: int = 0  # UDP or TCP
    transport: int = 0
    carrier: int = 0  # of RoCE
    bth: int = 0


def layout_of(frame: bytes | bytearray) -> Layout:
    ip = inet.ETHERNET_SIZE
    while bytes(frame[ip - 2 : ip]) in _TAGS:
        ip += inet.VLAN_SIZE
    ethertype, size = int.from_bytes(frame[ip - 2 : ip]), len(frame)
    if ethertype == n.ETHERTYPE_IPV4 and size >= ip + IPV4_SIZE:
        at, transport, carrier = ip + 12, ip + IPV4_SIZE, n.ROCE_V2_IPV4
        is_plain = frame[ip] == 0x45 and not (frame[ip + 6] & 0x3F or frame[ip + 7])
        length, protocol = frame[ip + 2] << 8 | frame[ip + 3], frame[ip + 9] * is_plain
        end = ip + length
    elif ethertype in (n.ETHERTYPE_IPV6, n.ETHERTYPE_ROCE) and size >= ip + IPV6_SIZE:
        at, transport = ip + 8, ip + IPV6_SIZE
        carrier = n.ROCE_V1 if ethertype == n.ETHERTYPE_ROCE else n.ROCE_V2_IPV6
        length, protocol = frame[ip + 4] << 8 | frame[ip + 5], frame[ip + 6]
        end = transport + length
    else:
        return Layout()
    end = end if length else size  # TCP above 64 KiB, before it is cut up
    middle, bth = (at + transport) // 2, 0
    if carrier == n.ROCE_V1:
        protocol, bth = 0, transport
    elif protocol == n.IP_UDP and frame[transport + 2 : transport + 4] == _ROCE_PORT:
        bth = transport + UDP_SIZE
    if not bth + n.BTH_SIZE + n.ICRC_SIZE <= end <= size:
        bth = 0
    if (
        protocol not in _CHECKSUM_AT
        or not transport + (UDP_SIZE, TCP_SIZE)[protocol == n.IP_TCP] <= end <= size
    ):
        protocol = 0
    source, destination = bytes(frame[at:middle]), bytes(frame[middle:transport])
    return Layout(ip, source, destination, min(end, size), protocol, transport, carrier * bool(bth), bth)


def tcp_data(frame: bytes, layout: Layout) -> int:
    return min(layout.transport + max(4 * (frame[layout.transport + 12] >> 4), TCP_SIZE), layout.end)


def repair_ip(frame: bytearray, layout: Layout) -> None:
    if len(layout.source) == 4 and frame[layout.ip] == 0x45:
        inet.repair_ipv4(frame, layout.ip)


def repair_transport(frame: bytearray, layout: Layout) -> None:
    """UDP without a checksum stays so."""
    at = layout.transport + _CHECKSUM_AT.get(layout.protocol, 0)
    if layout.protocol == n.IP_TCP or (layout.protocol and any(frame[at : at + 2])):
        frame[at : at + 2] = bytes(2)
        addresses = frame[layout.transport - 2 * len(layout.source) : layout.transport]
        segment = bytes(frame[layout.transport : layout.end])
        value = inet.segment_checksum(bytes(addresses), layout.protocol, segment)
        frame[at : at + 2] = (value or 0xFFFF * (layout.protocol == n.IP_UDP)).to_bytes(2)
