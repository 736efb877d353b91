"""IP groups as InfiniBand multicast GIDs (RFC 4391), and IPoIB's connected-mode service (RFC 4755)."""

import struct
from ipaddress import IPv4Address, IPv6Address

BROADCAST = b"\xff" * 4
ENCAPSULATION_SIZE = 4
_IPV4, _IPV6 = b"\x40\x1b", b"\x60\x1b"
_LINK_SCOPE = b"\xff\x12"
_SOLICITED = bytes.fromhex("000000000001ff")  # these groups exist only on a link


def mgid_of(group: bytes, p_key: int) -> bytes:
    key = struct.pack(">H", p_key | 0x8000)
    if len(group) == 16:
        return _LINK_SCOPE + _IPV6 + key + group[6:]
    low = group if group == BROADCAST else bytes([group[0] & 15]) + group[1:]
    return _LINK_SCOPE + _IPV4 + key + bytes(6) + low


def is_broadcast(mgid: bytes) -> bool:
    return mgid[2:4] == _IPV4 and mgid[6:] == bytes(6) + BROADCAST


def partition_of(mgid: bytes) -> int:
    return int.from_bytes(mgid[4:6]) & 0x7FFF


def group_of(mgid: bytes) -> str | None:
    """Return an MGID's IP group, or None if it is not IPoIB's. IPv6's lost flags and scope show as xx."""
    if mgid[0] != 0xFF:
        return None
    if is_broadcast(mgid):
        return str(IPv4Address(BROADCAST))
    if mgid[2:4] == _IPV4 and not int.from_bytes(mgid[6:]) >> 28:
        return str(IPv4Address(0xE << 28 | int.from_bytes(mgid[12:])))
    if mgid[2:4] != _IPV6:
        return None
    name = str(IPv6Address(b"\xff\x02" + bytes(4) + mgid[6:]))
    return name if mgid[6:13] == _SOLICITED else f"ffxx{name[4:]}"


def is_connected_service(service_id: int) -> bool:
    """Return whether a service ID is IPoIB's connected mode, whose low 24 bits are the datagram QP.

    Its first byte is 0x10 in Linux, and 0x01 in the RFC.
    """
    return service_id >> 24 in (0x10 << 32, 0x01 << 32)
