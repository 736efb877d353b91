"""Answers ARP and neighbour discovery, for an address that the kernel does not have."""

from collections.abc import Collection

from ibscope.wire import inet, offsets
from ibscope.wire import numbers as n
from ibscope.wire.inet import Path

_ARP_REQUEST = inet.arp_header(6, inet.ARP_REQUEST)
_ND_TARGET = inet.IPV6_SIZE + offsets.ICMPV6_TGT


def answer(frame: bytes, mac: bytes, addresses: Collection[bytes], vlan: int | None) -> bytes | None:
    """Return the reply if the frame asks who has one of the addresses, and None otherwise."""
    at = inet.after_ethernet(frame)
    ethertype, body, sender_mac = int.from_bytes(frame[at - 2 : at]), frame[at:], frame[6:12]
    if ethertype == n.ETHERTYPE_ARP and body.startswith(_ARP_REQUEST):
        asker_mac, asker, wanted = body[8:14], body[14:18], body[24:28]
    elif ethertype == n.ETHERTYPE_IPV6 and _is_solicitation(body):
        asker_mac, asker = sender_mac, body[offsets.IPV6_SRC : offsets.IPV6_DST]
        wanted = body[_ND_TARGET : _ND_TARGET + 16]
    else:
        return None
    path = Path(0, wanted, asker, mac, sender_mac, vlan=vlan)
    return inet.resolution_frame(path, asker_mac) if wanted in addresses else None


def _is_solicitation(packet: bytes) -> bool:
    """Return whether an IPv6 packet is a neighbour solicitation from a host that has an address."""
    if len(packet) < _ND_TARGET + 16 or not any(packet[offsets.IPV6_SRC : offsets.IPV6_DST]):
        return False
    found = packet[offsets.IPV6_NH], packet[offsets.IPV6_HLIM], packet[inet.IPV6_SIZE]
    return found == (n.IP_ICMPV6, inet.ND_HOP_LIMIT, inet.ND_SOLICITATION)
