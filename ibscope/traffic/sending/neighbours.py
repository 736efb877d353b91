"""Finds the next hop's MAC address: in the kernel's tables, or else by asking on the port."""

import select
import socket
import time
from typing import TYPE_CHECKING

from ibscope.errors import PortError
from ibscope.ports import netlink
from ibscope.ports.netlink import Address
from ibscope.ports.packet_socket import PacketSocket
from ibscope.wire import inet
from ibscope.wire import numbers as n

if TYPE_CHECKING:
    from ibscope.traffic.sending.port import Port

_ATTEMPTS, _WAIT_SECONDS = 3, 0.5
_ARP_REPLY = inet.arp_header(6, inet.ARP_REPLY)
_TARGET_OPTION = bytes([inet.ND_TARGET_OPTION, 1])


def resolve(port: "Port", address: Address, vlan: int | None) -> bytes:
    if port.is_loopback or port.is_ipoib:
        return bytes(6)
    if address.is_multicast:
        return inet.group_mac(address.packed)
    route = netlink.route(port.index, address)
    if route.is_broadcast:
        return inet.BROADCAST_MAC
    mac = None if vlan else netlink.neighbour(port.index, route.hop)  # the table is of untagged neighbours
    if mac := mac or _ask(port, route, vlan):
        return mac
    who = str(address) if route.hop == address else f"{route.hop}, the gateway to {address},"
    protocol = "ARP" if route.hop.version == 4 else "neighbour discovery"
    where = f"VLAN {vlan} of " * bool(vlan) + port.name
    raise PortError(f"{who} does not answer {protocol} on {where}; give the next hop's MAC with --dst-mac")


def _ask(port: "Port", route: netlink.Route, vlan: int | None) -> bytes | None:
    """Send ARP or ND ourselves: the kernel would need an address on the port, and more privileges."""
    hop, mac = route.hop, port.mac
    if hop.version == 4:
        ethertype, read = n.ETHERTYPE_ARP, _from_arp_reply
        # The route's source may be another port's address, if this one has none.
        own = (route.source or port.ipv4_address) if port.ipv4_address and not vlan else None
        source = own.packed if own else bytes(4)
    else:
        ethertype, read = n.ETHERTYPE_IPV6, _from_advertisement
        # Every neighbour can answer the MAC's link-local address without a route.
        source = b"\xfe\x80" + bytes(6) + bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:]
    frame = inet.resolution_frame(inet.Path(0, source, hop.packed, mac, vlan=vlan or None))
    with PacketSocket() as link:
        link.attach(port.name, ethertype)
        for _ in range(_ATTEMPTS):
            link.send(frame, socket.MSG_DONTWAIT)
            deadline = time.monotonic() + _WAIT_SECONDS
            while (left := deadline - time.monotonic()) > 0 and select.select([link], [], [], left)[0]:
                if found := read(link.recv(2048), hop.packed):
                    return found
    return None


def _from_arp_reply(frame: bytes, target: bytes) -> bytes | None:
    is_answer = frame[14:22] == _ARP_REPLY and frame[28:32] == target
    return frame[22:28] if is_answer else None


def _from_advertisement(frame: bytes, target: bytes) -> bytes | None:
    if frame[62:78] != target or frame[20] != n.IP_ICMPV6 or frame[54] != inet.ND_ADVERTISEMENT:
        return None
    return frame[80:86] if frame[78:80] == _TARGET_OPTION and len(frame) >= 86 else frame[6:12]
