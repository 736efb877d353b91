"""Reads the ICMP and ICMPv6 errors that quote a RoCE v2 packet (RFC 792, 1191, 1812 and 4443)."""

from typing import NamedTuple

from ibscope.wire import numbers as n
from ibscope.wire import offsets

ERRORS_V4 = (3, 11)
ERRORS_V6 = (1, 2, 3)

EXPIRED = "time exceeded"
TOO_BIG = "packet too big"
NO_PORT = "port unreachable"
NO_HOST = "host unreachable"
NO_ROUTE = "network unreachable"
PROHIBITED = "administratively prohibited"

# By type and code.
_REASONS_V4 = {
    (3, 0): NO_ROUTE,
    (3, 1): NO_HOST,
    (3, 3): NO_PORT,
    (3, 4): TOO_BIG,
    (3, 6): NO_ROUTE,
    (3, 7): NO_HOST,
    (3, 9): PROHIBITED,
    (3, 10): PROHIBITED,
    (3, 13): PROHIBITED,
    (11, 0): EXPIRED,
}
_REASONS_V6 = {
    (1, 0): NO_ROUTE,
    (1, 1): PROHIBITED,
    (1, 2): NO_ROUTE,
    (1, 3): NO_HOST,
    (1, 4): NO_PORT,
    (1, 5): PROHIBITED,
    (1, 6): NO_ROUTE,
    (2, 0): TOO_BIG,
    (3, 0): EXPIRED,
}
_HEADER_SIZE = _UDP_SIZE = 8
_IPV6_SIZE = 40


class Error(NamedTuple):
    reason: str
    mtu: int  # of the next hop, if the packet was too big
    # Of the quoted packet
    source: bytes
    destination: bytes
    source_port: int
    qp: int | None  # None if the quotation ends before it


def reason_of(kind: int, code: int, is_ipv6: bool) -> str | None:
    return (_REASONS_V6 if is_ipv6 else _REASONS_V4).get((kind, code))


def about_roce(message: bytes, is_ipv6: bool) -> Error | None:
    """Return what an ICMP message says, or None if it is no error about a RoCE v2 packet."""
    quoted = message[_HEADER_SIZE:]
    if not quoted or not (reason := reason_of(message[0], message[1], is_ipv6)):
        return None
    if is_ipv6:
        protocol, source, size, udp = offsets.IPV6_NH, offsets.IPV6_SRC, 16, quoted[_IPV6_SIZE:]
    else:
        protocol, source, size, udp = offsets.IPV4_PROTO, offsets.IPV4_SRC, 4, quoted[4 * (quoted[0] & 15) :]
    if len(udp) < _UDP_SIZE or len(quoted) < source + 2 * size or quoted[protocol] != n.IP_UDP:
        return None
    if int.from_bytes(udp[offsets.UDP_DPORT : offsets.UDP_LEN]) != n.PORT_ROCE:
        return None
    qp = udp[_UDP_SIZE + offsets.BTH_DESTQP :][:3]
    return Error(
        reason,
        int.from_bytes(message[4 if is_ipv6 else 6 : _HEADER_SIZE]) if reason == TOO_BIG else 0,
        quoted[source : source + size],
        quoted[source + size : source + 2 * size],
        int.from_bytes(udp[: offsets.UDP_DPORT]),
        int.from_bytes(qp) if len(qp) == 3 else None,
    )
