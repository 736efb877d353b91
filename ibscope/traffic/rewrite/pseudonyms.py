"""Keyed, one-to-one stand-ins for addresses and keys.

Each is a function of the key and the value alone, so nothing has to be remembered and files agree. What is
derived from an address is derived from its stand-in too: a MAC's link-local GID, a GID's GUID, a group's MAC.
"""

import hashlib
import os
from collections.abc import Callable
from functools import lru_cache

from ibscope.traffic.rewrite.roles import Changes, Role
from ibscope.wire import groups

_Permutation = Callable[[int], int]

_WELL_KNOWN_Q_KEYS = (0, 0x80010000, 0x0B1B, 0x80000B1B, 0x01234567)  # none, QP1, IPoIB twice, RDMA-CM
_LINK_LOCAL = 0xFE80 << 48
_IPOIB_IPV4, _IPOIB_IPV6 = 0x401B, 0x601B
# 10/8, 100.64/10, 172.16/12, 169.254/16 and 192.168/16, each as its prefix and the number of bits after it.
_PRIVATE_BLOCKS = ((10, 24), (0x6440 >> 6, 22), (0xAC1, 20), (0xA9FE, 16), (0xC0A8, 16))
_PAGE_BITS = 12
_ROUNDS = 8
_REMEMBERED = 1 << 15


def _low(value: int, bits: int) -> int:
    return value & (1 << bits) - 1


def _private_bits(address: int) -> int:
    """How many bits of an IPv4 address follow the prefix of its private block, or 0 if it is in none."""
    return next((bits for prefix, bits in _PRIVATE_BLOCKS if address >> bits == prefix), 0)


def _within(allowed: Callable[[int], bool], permute: _Permutation, value: int) -> int:
    """Permutes the allowed values among themselves, and leaves the rest."""
    if allowed(value):
        value = permute(value)
        while not allowed(value):
            value = permute(value)
    return value


class Pseudonyms:
    def __init__(self, passphrase: str | None = None) -> None:
        # Slow to derive, since whoever knows one real address can test guesses at a passphrase.
        key = (
            os.urandom(32)
            if passphrase is None
            else hashlib.pbkdf2_hmac("sha256", os.fsencode(passphrase), b"ibscope anonymize", 100_000)
        )
        self._hasher = hashlib.blake2s(key=key, digest_size=8)
        self._region = lru_cache(_REMEMBERED)(self._new_region)

    def changes(self) -> Changes:
        def remembered(role: Role, function: _Permutation) -> Callable[[bytes], bytes]:
            return lru_cache(_REMEMBERED)(lambda value: function(int.from_bytes(value)).to_bytes(role.size))

        functions: dict[Role, _Permutation] = {
            Role.MAC: self._mac,
            Role.IPV4: self._ipv4,
            Role.GID: self._gid,
            Role.PREFIX: self._prefix,
            Role.GUID: self._guid,
            Role.SERVICE: self._service,
            Role.Q_KEY: self._q_key,
            Role.R_KEY: lambda key: self._unless_zero("r_key", key, 32),
            Role.M_KEY: lambda key: self._unless_zero("m_key", key, 64),
        }
        changes = {role: remembered(role, function) for role, function in functions.items()}
        return changes | {Role.TARGET: self._target, Role.TAGGED: self._tagged}

    def _random(self, *inputs: object) -> int:
        hasher = self._hasher.copy()
        hasher.update(repr(inputs).encode())
        return int.from_bytes(hasher.digest())

    def _shuffled(self, domain: object, value: int, bits: int) -> int:
        """Permute a number of so many bits with a keyed Feistel network."""
        for step in range(_ROUNDS):
            right_bits = (bits + step % 2) // 2
            left, right = value >> right_bits, _low(value, right_bits)
            left = _low(left ^ self._random(domain, step, right), bits - right_bits)
            value = right << bits - right_bits | left
        return value

    def _by_prefix(self, domain: object, value: int, bits: int) -> int:
        """Flip each bit according to those before it, so addresses that shared a subnet still do."""
        flips = (self._random(domain, bit, value >> bit + 1) % 2 << bit for bit in range(bits))
        return value ^ sum(flips)

    def _unless_zero(self, domain: str, value: int, bits: int) -> int:
        return _within(bool, lambda each: self._shuffled(domain, each, bits), value)

    # Addresses

    def _ending(self, value: int) -> int:
        """Replace the last three bytes of a MAC, GUID or IPv6 address, which solicited-node groups repeat."""
        return self._shuffled("ending", _low(value, 24), 24)

    def _mac(self, mac: int) -> int:
        if mac >> 32 == 0x3333:
            return 0x3333 << 32 | self._ipv6_group(_low(mac, 32))
        if mac >> 23 == 0x01005E << 1:
            return self._ipv4_group(mac)
        if mac in (0, _low(-1, 48)) or mac >> 8 == 0x0180C20000:
            return mac
        group = mac >> 40 & 1
        opening = _within(
            lambda each: each >> 16 & 1 == group and each >> 8 != 0x3333 and each != 0x01005E,
            lambda each: self._shuffled(("mac", _low(mac, 24)), each, 24),
            mac >> 24,
        )
        return opening << 24 | self._ending(mac)

    def _guid(self, guid: int) -> int:
        if not guid:
            return 0
        if _low(guid >> 24, 16) == 0xFFFE:  # made from a MAC
            mac = self._mac((guid >> 40 ^ 0x020000) << 24 | _low(guid, 24))
            return (mac >> 24 ^ 0x020000) << 40 | 0xFFFE << 24 | _low(mac, 24)
        opening = _within(
            lambda each: _low(each, 16) != 0xFFFE,
            lambda each: self._shuffled(("guid", _low(guid, 24)), each, 40),
            guid >> 24,
        )
        return opening << 24 | self._ending(guid)

    def _ipv4(self, address: int) -> int:
        if address >> 28 == 0xE:
            return self._ipv4_group(address)
        if address >> 24 in (0, 127) or address >> 28 == 0xF:
            is_fixed = address in (0, 0xFFFFFFFF) or address >> 24 == 127
            return (
                address if is_fixed else address >> 24 << 24 | self._unless_zero("odd", _low(address, 24), 24)
            )
        if bits := _private_bits(address):  # It stays in its block, where it cannot be a stranger's.
            block = address >> bits
            return block << bits | self._by_prefix(("private", block), _low(address, bits), bits)
        return _within(
            lambda each: 0 < each >> 24 < 224 and each >> 24 != 127 and not _private_bits(each),
            lambda each: self._by_prefix("ipv4", each, 32),
            address,
        )

    def _ipv4_group(self, group: int) -> int:
        """Replace the 23 bits of a group that its MAC repeats, unless a protocol owns the group."""
        number = _within(
            lambda each: each >= 512, lambda each: self._shuffled("group", each, 23), _low(group, 23)
        )
        return group >> 23 << 23 | number

    def _ipv6_group(self, number: int) -> int:
        if number >> 24 == 0xFF:
            return 0xFF << 24 | self._ending(number)
        return _within(
            lambda each: 1 << 17 <= each < 0xFF << 24, lambda each: self._shuffled("group6", each, 32), number
        )

    def _prefix(self, prefix: int) -> int:
        if prefix in (0, _LINK_LOCAL):
            return prefix
        return prefix >> 56 << 56 | self._by_prefix(("prefix", prefix >> 56), _low(prefix, 56), 56)

    def _gid(self, gid: int) -> int:
        if gid >> 120 == 0xFF:
            return self._multicast_gid(gid)
        if gid <= 1:
            return gid
        if gid >> 32 in (0, 0xFFFF):
            return gid >> 32 << 32 | self._ipv4(_low(gid, 32))
        return self._prefix(gid >> 64) << 64 | self._guid(_low(gid, 64))

    def _multicast_gid(self, gid: int) -> int:
        opening, middle, number = _low(gid >> 80, 32), _low(gid >> 32, 48), _low(gid, 32)
        if opening >> 16 != _IPOIB_IPV4:
            number = self._ipv6_group(number)
        elif number != 0xFFFFFFFF:
            number = self._ipv4_group(number)
        opening = _within(
            lambda each: each != 0 and each >> 16 not in (_IPOIB_IPV4, _IPOIB_IPV6),
            lambda each: self._shuffled("opening", each, 32),
            opening,
        )
        middle = _within(lambda each: each > 1, lambda each: self._shuffled("middle", each, 48), middle)
        return gid >> 112 << 112 | opening << 80 | middle << 32 | number

    def _service(self, service: int) -> int:
        """Replace a service ID that is a GUID, as storage targets use. One for a port or a QP is kept."""
        is_plain = service >> 32 == 0 or groups.is_connected_service(service)
        return service if is_plain else self._guid(service)

    # Keys and memory

    def _q_key(self, key: int) -> int:
        """Replace a Q_Key, keeping the top bit, which marks a privileged key."""
        return _within(
            lambda each: each not in _WELL_KNOWN_Q_KEYS,
            lambda each: each >> 31 << 31 | self._shuffled("q_key", _low(each, 31), 31),
            key,
        )

    def _new_region(self, key: bytes) -> tuple[bytes, int]:
        """Choose a memory key's pseudonym, and how many whole pages its addresses move.

        Whole pages keep sums and alignment. Each region moves by its own distance, or one that is addressed
        from zero would give all of them away.
        """
        pages = _low(self._random("region", key), 34) + 1
        return self._unless_zero("r_key", int.from_bytes(key), 32).to_bytes(4), pages << _PAGE_BITS

    def _target(self, value: bytes) -> bytes:
        key, distance = self._region(value[8:])
        return _low(int.from_bytes(value[:8]) + distance, 64).to_bytes(8) + key

    def _tagged(self, value: bytes) -> bytes:
        moved = self._target(value[4:] + value[:4])
        return moved[8:] + moved[:8]
