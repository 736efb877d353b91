"""Answers ARP and neighbour discovery, for an address that the kernel does not have."""

from collections.abc import Collection

from ibscope.wire import inet
from ibscope.wire import numbers as n
from ibscope.wire.inet import Path

_ARP_REQUEST = bytes.fromhex("0001080006040001")
_SOLICITATION, _ADVERTISEMENT = 135, 136
_SOLICITED_OVERRIDE, _TARGET_OPTION = 0x60, b"\2\1"


def answer(frame: bytes, mac: bytes, addresses: Collection[bytes], vlan: int | None) -> bytes | None:
    at = inet.after_ethernet(frame)
    ethertype, body = int.from_bytes(frame[at - 2 : at]), frame[at:]
    if ethertype == n.ETHERTYPE_ARP and body.startswith(_ARP_REQUEST) and body[24:28] in addresses:
        path = Path(0, body[24:28], body[14:18], mac, frame[6:12], vlan=vlan)
        reply = _ARP_REQUEST[:-1] + b"\2" + mac + path.source + body[8:18]
        return (inet.ethernet(path, ethertype) + reply).ljust(inet.SHORTEST_FRAME, b"\0")
    is_solicitation = len(body) >= 64 and (body[6], body[7], body[40]) == (n.IP_ICMPV6, 255, _SOLICITATION)
    if ethertype == n.ETHERTYPE_IPV6 and is_solicitation and body[48:64] in addresses and any(body[8:24]):
        path = Path(0, body[48:64], body[8:24], mac, frame[6:12], vlan=vlan, ttl=255)
        reply = (
            bytes([_ADVERTISEMENT, 0, 0, 0, _SOLICITED_OVERRIDE, 0, 0, 0])
            + path.source
            + _TARGET_OPTION
            + mac
        )
        header = inet.ethernet(path, ethertype) + inet.ip_header(path, n.IP_ICMPV6, len(reply))
        return header + inet.with_checksum(path, n.IP_ICMPV6, reply, 2)
    return None
