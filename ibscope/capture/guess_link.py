"""Guesses a dumped packet's link type from its length fields, since a hex dump does not name it."""

from ibscope.capture import constants as record

_VLAN_TAGS = (b"\x81\x00", b"\x88\xa8", b"\x91\x00")
_IP_VERSIONS = {b"\x08\x00": 4, b"\x86\xdd": 6, b"\x89\x15": 6}  # a GRH has IPv6's layout
_FIXED_LENGTHS = {b"\x08\x06": 28, b"\x88\x08": 4, b"\x88\xcc": 4}
_NEXT_HEADERS = (6, 17, 27, 58)  # TCP, UDP, a BTH and ICMPv6
_COOKED_HARDWARE = (b"\x00\x01", b"\x00\x20", b"\x03\x04")


def _ip_length(packet: bytes, version: int) -> int:
    if len(packet) < 6 or packet[0] >> 4 != version:
        return 0
    if version == 6:
        return 40 + int.from_bytes(packet[4:6])
    return int.from_bytes(packet[2:4]) if packet[0] & 15 >= 5 else 0


def _after_ethertype(packet: bytes, at: int, start: int) -> int:
    ethertype = packet[at : at + 2]
    while ethertype in _VLAN_TAGS:
        ethertype, start = packet[start + 2 : start + 4], start + 4
    length = _FIXED_LENGTHS.get(ethertype) or _ip_length(packet[start:], _IP_VERSIONS.get(ethertype, -1))
    return length and start + length


def _is_bth(head: bytes) -> bool:
    """Whether these bytes have a standard opcode, reserved bits that are zero, and a usual P_Key."""
    if len(head) < 16 or head[0] >= 0xC0 or head[1] & 15 or head[4] & 0x3F or head[8] & 0x7F:
        return False
    return head[2:4] in (b"\xff\xff", b"\x7f\xff") or (head[2] == 0x80 and head[3] != 0)


def _other_claims(packet: bytes) -> list[tuple[int, int]]:
    """Return the link types besides Ethernet that the packet may have, likeliest first, with its length."""
    first = packet[0] if packet else 0
    claims = []
    if first == 0 and packet[2:4] in _COOKED_HARDWARE:
        claims.append((record.LINK_COOKED, _after_ethertype(packet, 14, 16)))
    if packet[8:10] in _COOKED_HARDWARE and packet[2:4] == b"\0\0":
        claims.append((record.LINK_COOKED_2, _after_ethertype(packet, 0, 20)))
    if packet[42:44] == b"\0\0":
        claims.append((record.LINK_IPOIB, _after_ethertype(packet, 40, 44)))
    if first >> 4 in (4, 6):
        claims.append((record.LINK_RAW, _ip_length(packet, first >> 4)))
    if first & 15 == 0 and len(packet) >= 20 and packet[1] & 0x0E == 2 and packet[4] < 8:
        claims.append((record.LINK_INFINIBAND, 4 * int.from_bytes(packet[4:6])))
    return claims


def _best(head: bytes, size: int) -> tuple[int, int]:
    ethernet, others = (record.LINK_ETHERNET, _after_ethertype(head, 12, 14)), _other_claims(head)
    if ethernet[1] and not others:
        return ethernet
    claims = [(link, length) for link, length in (ethernet, *others) if length]
    # Up to a VCRC or an FCS may follow what the length counts.
    exact = [(link, length) for link, length in claims if 0 <= size - length <= 4]
    loose = [(link, length) for link, length in claims if link != record.LINK_INFINIBAND or size < length]
    if not exact and size % 4 == 0 and _is_bth(head) and not ethernet[1]:
        return record.LINK_TRANSPORT, size  # a BTH has no length field
    return (exact or loose or [(record.LINK_ETHERNET, 0)])[0]


def _is_cut_ip(packet: bytes) -> bool:
    """Whether an IP header is borne out by more than its version, though its length is not the packet's."""
    if packet[0] >> 4 == 6:
        is_assigned = len(packet) >= 48 and (packet[8] >> 5 == 1 or packet[8] in (0, 0xFC, 0xFD, 0xFE))
        return is_assigned and packet[6] in _NEXT_HEADERS
    size = 4 * (packet[0] & 15)
    has_checksum = len(packet) >= size and int.from_bytes(packet[:size]) % 0xFFFF == 0
    udp_length = int.from_bytes(packet[size + 4 : size + 6])
    return has_checksum or (packet[9] == 17 and udp_length == _ip_length(packet, 4) - size)


def is_evidently_packet(packet: bytes) -> bool:
    """Return whether the headers agree too well for the bytes to be a hash, a number or some other file."""
    link, length = _best(packet[:64], len(packet))
    if not length or 0 <= len(packet) - length <= 4:
        return bool(length)
    if link == record.LINK_INFINIBAND:  # It goes on with a GRH, or with a BTH whose reserved bits are zero.
        return packet[8] >> 4 == 6 if packet[1] & 1 else packet[9] & 15 == 0 and packet[16] & 0x7F == 0
    return link != record.LINK_RAW or _is_cut_ip(packet)


def guess_link(packet: bytes) -> int:
    return _best(packet[:64], len(packet))[0]


def claimed_length(packet: bytes | bytearray) -> int:
    """Return the length that the packet's own headers give it; 0 if it has no header known here."""
    return _best(bytes(packet[:64]), len(packet))[1]
