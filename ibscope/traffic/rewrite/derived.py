"""Makes a map reach the values that are built from what it maps.

An IPoIB multicast GID holds a P_Key and an IP group, a GID or GUID may be made from a MAC, and IPoIB's
service ID holds a QP number.
"""

from ibscope.traffic.rewrite.roles import Change, Changes, Role
from ibscope.wire import groups

_IPOIB_IPV4, _IPOIB_IPV6 = b"\x40\x1b", b"\x60\x1b"
_FROM_MAC = b"\xff\xfe"
_FULL_MEMBER = 0x80


def with_derived(maps: Changes) -> dict[Role, Change]:
    def mapped(role: Role, value: bytes) -> bytes:
        return maps[role](value) if role in maps else value

    def guid(old: bytes) -> bytes:
        if old[3:5] != _FROM_MAC:
            return old
        mac = mapped(Role.MAC, bytes([old[0] ^ 2]) + old[1:3] + old[5:])
        return bytes([mac[0] ^ 2]) + mac[1:3] + _FROM_MAC + mac[3:]

    def multicast_gid(old: bytes) -> bytes:
        key, group = mapped(Role.P_KEY, old[4:6]), old[6:]
        if old[2:4] == _IPOIB_IPV6:
            group = mapped(Role.GID, b"\xff\x02" + bytes(4) + group)[6:]
        elif not int.from_bytes(group) >> 28:
            address = mapped(Role.IPV4, bytes([0xE0 | old[12]]) + old[13:])
            group = groups.mgid_of(address, 0)[6:] if address[0] >> 4 == 0xE else group
        return old[:4] + bytes([key[0] & ~_FULL_MEMBER | old[4] & _FULL_MEMBER]) + key[1:] + group

    def gid(old: bytes) -> bytes:
        new = mapped(Role.GID, old)
        if new[0] == 0xFF:
            is_ipoib = new[2:4] in (_IPOIB_IPV4, _IPOIB_IPV6)
            return multicast_gid(new) if is_ipoib and new[4:] == old[4:] else new
        if new == old and not any(old[:12]) and old[12]:  # SDP pads an IPv4 address with 12 leading zeros.
            return old[:12] + mapped(Role.IPV4, old[12:])
        return new[:8] + guid(old[8:]) if new[8:] == old[8:] else new

    def service(old: bytes) -> bytes:
        is_ipoib = groups.is_connected_service(int.from_bytes(old))
        return old[:5] + mapped(Role.QP, old[5:]) if is_ipoib else old

    changes = dict(maps)
    for role, change, sources in (
        (Role.GID, gid, {Role.GID, Role.MAC, Role.P_KEY}),
        (Role.GUID, guid, {Role.MAC}),
        (Role.SERVICE, service, {Role.QP}),
    ):
        if not sources.isdisjoint(maps):
            changes[role] = change
    return changes
