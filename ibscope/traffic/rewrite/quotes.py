"""Makes the maps reach the packet that an ICMP error quotes. Anonymizing zeroes the quotation instead."""

from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.traffic.rewrite.draft import Draft, Header
from ibscope.traffic.rewrite.roles import Role
from ibscope.wire import inet, offsets
from ibscope.wire import numbers as n
from ibscope.wire.checksums import adjusted_checksum

_ERRORS = {kinds.ICMP: (3, 4, 5, 11, 12), kinds.ICMPV6: (1, 2, 3, 4)}
_REDIRECT, _GATEWAY_AT = 5, 4
_QUOTE_AT = 8
_BTH_ROLES = {offsets.BTH_P_KEY: Role.P_KEY, offsets.BTH_DESTQP: Role.QP, offsets.BTH_PSN: Role.PSN}


def rewrite_quotes(draft: Draft) -> None:
    for kind, errors in _ERRORS.items():
        for message in draft.headers(kind, slot.LIMIT):
            if message.number(0) == _REDIRECT and kind == kinds.ICMP:
                message.change(Role.IPV4, _GATEWAY_AT)
            if message.number(0) in errors and not draft.hides:
                _packet(message.part(_QUOTE_AT, len(message)))


def _packet(ip: Header) -> None:
    version = ip.number(0) >> 4
    if version == 4:
        role, addresses = Role.IPV4, ip.part(offsets.IPV4_SRC, 8)
        is_later_fragment = ip.number(offsets.IPV4_FLAGS, 2) & 0x1FFF
        protocol, size = 0 if is_later_fragment else ip.number(offsets.IPV4_PROTO), 4 * (ip.number(0) & 15)
    elif version == 6:
        role, addresses = Role.GID, ip.part(offsets.IPV6_SRC, 32)
        protocol, size = ip.number(offsets.IPV6_NH), inet.IPV6_SIZE
    else:
        return
    addresses.change(role, 0, role.size)
    if version == 4:
        _adjust(ip, offsets.IPV4_CHKSUM, addresses)
    transport = ip.part(size, len(ip))
    is_roce = protocol == n.IP_UDP and transport.number(offsets.UDP_DPORT, 2) == n.PORT_ROCE
    bth = transport.part(inet.UDP_SIZE, n.BTH_SIZE * is_roce)
    for at, field_role in _BTH_ROLES.items():
        bth.change(field_role, at)
    if protocol in (n.IP_UDP, n.IP_TCP, n.IP_ICMPV6):  # their checksums cover the IP addresses
        _adjust(transport, inet.CHECKSUM_OFFSETS[protocol], addresses, bth)


def _adjust(header: Header, at: int, *edited: Header) -> None:
    """Update a checksum for the changes in the edited parts. A zero checksum means none, and stays."""
    growth = 0
    for part in edited:
        new = bytes(part.draft.new[part.start : part.start + len(part)])
        growth += int.from_bytes(new) - part.number(0, len(part)) << 8 * (len(part) % 2)
    if growth and (checksum := header.number(at, 2)):
        header.write(at, adjusted_checksum(checksum, growth % 0xFFFF).to_bytes(2))
