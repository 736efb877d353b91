"""Finds the next hop's MAC address: in the kernel's tables, or else by asking on the port."""

import select
import socket
import struct
import time
from ipaddress import IPv4Address, IPv6Address
from typing import TYPE_CHECKING

from ibscope.errors import PortError
from ibscope.ports import netlink
from ibscope.ports.netlink import Address
from ibscope.wire import numbers as n

if TYPE_CHECKING:
    from ibscope.traffic.sending.port import Port

_EVERYONE = b"\xff" * 6
_ATTEMPTS, _WAIT_SECONDS = 3, 0.5
_ARP_ETHERNET_IPV4 = struct.pack("!HHBB", 1, n.ETHERTYPE_IPV4, 6, 4)
_ARP_REQUEST, _ARP_REPLY = b"\0\1", b"\0\2"
_SOLICITATION, _ADVERTISEMENT = 135, 136
_SOURCE_OPTION, _TARGET_OPTION = b"\1\1", b"\2\1"
_SOLICITED_NODES = IPv6Address("ff02::1:ff00:0").packed[:13]


def resolve(port: "Port", address: Address, vlan: int | None) -> bytes:
    if port.is_loopback or port.is_ipoib:
        return bytes(6)
    if address.is_multicast:
        return _group_mac(address.packed)
    route = netlink.route(port.index, address)
    if route.is_broadcast:
        return _EVERYONE
    mac = None if vlan else netlink.neighbour(port.index, route.hop)  # the table is of untagged neighbours
    if mac := mac or _ask(port, route, vlan):
        return mac
    who = str(address) if route.hop == address else f"{route.hop}, the gateway to {address},"
    protocol = "ARP" if route.hop.version == 4 else "neighbour discovery"
    where = f"VLAN {vlan} of " * bool(vlan) + port.name
    raise PortError(f"{who} does not answer {protocol} on {where}; give the next hop's MAC with --dst-mac")


def _group_mac(group: bytes) -> bytes:
    return b"\1\0\x5e" + bytes([group[1] & 0x7F]) + group[2:] if len(group) == 4 else b"\x33\x33" + group[12:]


def _ask(port: "Port", route: netlink.Route, vlan: int | None) -> bytes | None:
    """To ask for us, the kernel would need an address on the port, and CAP_NET_ADMIN or a datagram."""
    hop = route.hop
    if isinstance(hop, IPv4Address):
        ethertype, destination, read = n.ETHERTYPE_ARP, _EVERYONE, _from_arp_reply
        # The route's source may be another port's address, if this one has none.
        source = (route.source or port.ipv4_address) if port.ipv4_address and not vlan else None
        question = _arp_request(port.mac, source.packed if source else bytes(4), hop.packed)
    else:
        group = _SOLICITED_NODES + hop.packed[13:]
        ethertype, destination, read = n.ETHERTYPE_IPV6, _group_mac(group), _from_advertisement
        question = _solicitation(port.mac, group, hop.packed)
    tag = struct.pack("!HH", n.ETHERTYPE_VLAN, vlan) if vlan else b""
    frame = destination + port.mac + tag + ethertype.to_bytes(2) + question
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as link:
        link.bind((port.name, ethertype))
        for _ in range(_ATTEMPTS):
            link.send(frame.ljust(60, b"\0"), socket.MSG_DONTWAIT)
            deadline = time.monotonic() + _WAIT_SECONDS
            while (left := deadline - time.monotonic()) > 0 and select.select([link], [], [], left)[0]:
                if mac := read(link.recv(2048), hop.packed):
                    return mac
    return None


def _arp_request(mac: bytes, source: bytes, target: bytes) -> bytes:
    return _ARP_ETHERNET_IPV4 + _ARP_REQUEST + mac + source + bytes(6) + target


def _from_arp_reply(frame: bytes, target: bytes) -> bytes | None:
    is_answer = frame[14:22] == _ARP_ETHERNET_IPV4 + _ARP_REPLY and frame[28:32] == target
    return frame[22:28] if is_answer else None


def _solicitation(mac: bytes, group: bytes, target: bytes) -> bytes:
    """From the link-local address that the MAC gives, which every neighbour can answer without a route."""
    source = b"\xfe\x80" + bytes(6) + bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:]
    body = bytes(4) + target + _SOURCE_OPTION + mac
    size = 4 + len(body)
    covered = source + group + struct.pack("!IIB3x", size, n.IP_ICMPV6, _SOLICITATION) + body
    checksum = -int.from_bytes(covered) % 0xFFFF
    header = struct.pack("!IHBB", 6 << 28, size, n.IP_ICMPV6, 255) + source + group
    return header + struct.pack("!BxH", _SOLICITATION, checksum) + body


def _from_advertisement(frame: bytes, target: bytes) -> bytes | None:
    if frame[62:78] != target or frame[20] != n.IP_ICMPV6 or frame[54] != _ADVERTISEMENT:
        return None
    return frame[80:86] if frame[78:80] == _TARGET_OPTION and len(frame) >= 86 else frame[6:12]
