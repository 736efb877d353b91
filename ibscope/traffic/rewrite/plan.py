"""What a rewrite is asked to do, and how that is read from text."""

import ipaddress
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from ibscope.errors import IbscopeError
from ibscope.traffic.rewrite.roles import IPV4_MAPPED, Change, Role

_Network = ipaddress.IPv4Network | ipaddress.IPv6Network
# A map enters the words for each OLD here, and takes them out when a packet has it.
Unmatched = dict[Hashable, str]


@dataclass(frozen=True)
class Plan:
    to: str | None = None
    unwraps: bool = False
    changes: Mapping[Role, Change] = field(default_factory=dict)
    psn_shift: int = 0
    fixes: bool = False
    anonymizes: bool = False
    key: str | None = None
    source_mac: bytes | None = None
    destination_mac: bytes | None = None
    vlan: int | None = None
    pushed_vlan: int | None = None
    removes_vlan: bool = False
    priority: int | None = None

    @property
    def changes_tags(self) -> bool:
        return self.removes_vlan or (self.vlan, self.pushed_vlan, self.priority) != (None, None, None)

    @property
    def changes_ethernet(self) -> bool:
        return self.changes_tags or bool(self.source_mac or self.destination_mac)


def number(option: str, text: str, size: int) -> bytes:
    """Parse an option's decimal or hexadecimal number."""
    if re.fullmatch(r"\d{1,12}|0x[0-9a-f]{1,12}", text := text.strip().lower(), re.ASCII):
        value = int(text, 16 if "x" in text else 10)
        if value < 256**size:
            return value.to_bytes(size)
    raise IbscopeError(f"{option}: {text!r} is not a number from 0 to {256**size - 1:#x}")


def mac(option: str, text: str) -> bytes:
    digits = re.sub("[-:.]", "", text.strip())
    if not re.fullmatch("[0-9a-fA-F]{12}", digits):
        raise IbscopeError(f"{option}: {text!r} is not a MAC address such as 02:00:00:00:00:01")
    return bytes.fromhex(digits)


def _pairs(option: str, texts: Iterable[str]) -> list[tuple[str, str]]:
    pairs = []
    for text in (each for listed in texts for each in listed.split(",")):
        old, _, new = text.partition("=")
        if not old.strip() or not new.strip():
            raise IbscopeError(f"{option}: write {text!r} as OLD=NEW")
        pairs.append((old.strip(), new.strip()))
    return pairs


def value_map(option: str, texts: Iterable[str], role: Role, unmatched: Unmatched) -> dict[Role, Change]:
    """Parse an option's pairs of old and new values. All pairs apply at once, so two values can swap."""
    table: dict[bytes, bytes] = {}
    for pair in _pairs(option, texts):
        old, new = (
            mac(option, text) if role is Role.MAC else number(option, text, role.size) for text in pair
        )
        if table.setdefault(old, new) != new:
            raise IbscopeError(f"{option}: {pair[0]} is given two new values")
        unmatched[role, old] = f"{option} {pair[0]}"
    # A partition has two keys, which differ in the membership bit. Mapping one maps the other too.
    twins = {}
    for old, new in list(table.items()) if role is Role.P_KEY else ():
        twin = bytes([old[0] ^ 0x80, old[1]])
        if twin not in table and int.from_bytes(old) & 0x7FFF:
            table[twin], twins[twin] = bytes([new[0] & 0x7F | twin[0] & 0x80, new[1]]), old

    def change(value: bytes) -> bytes:
        unmatched.pop((role, twins.get(value, value)), None)
        return table.get(value, value)

    return {role: change} if table else {}


def _network(option: str, text: str) -> _Network:
    try:
        network = ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise IbscopeError(f"{option}: {text!r} is not an IP address, GID or subnet") from None
    packed = network.network_address.packed
    if packed.startswith(IPV4_MAPPED):
        return ipaddress.IPv4Network((packed[12:], network.prefixlen - 96))
    return network


def address_map(option: str, texts: Iterable[str], unmatched: Unmatched) -> dict[Role, Change]:
    """Parse an option's pairs of old and new addresses or networks. The longest matching prefix decides."""
    table: dict[_Network, _Network] = {}
    for pair in _pairs(option, texts):
        old, new = (_network(option, text) for text in pair)
        if old.version != new.version:
            raise IbscopeError(f"{option}: {pair[0]} and {pair[1]} must both be IPv4 or both IPv6")
        if old.prefixlen != new.prefixlen:
            raise IbscopeError(f"{option}: {pair[0]} and {pair[1]} must be subnets of one size")
        if table.setdefault(old, new) != new:
            raise IbscopeError(f"{option}: {pair[0]} is given two new values")
        bits = old.max_prefixlen - old.prefixlen
        unmatched[old.max_prefixlen // 8, bits, int(old[0]) >> bits] = f"{option} {pair[0]}"
    # For each size of address, from the fewest host bits: the new network of each old one
    moves: dict[int, dict[int, dict[int, int]]] = {4: {}, 16: {}}
    for old, new in sorted(table.items(), key=lambda pair: -pair[0].prefixlen):
        bits = old.max_prefixlen - old.prefixlen
        moves[old.max_prefixlen // 8].setdefault(bits, {})[int(old[0]) >> bits] = int(new[0])

    def moved(address: bytes, fewest_bits: int = 0) -> bytes:
        if address.startswith(IPV4_MAPPED):
            return IPV4_MAPPED + moved(address[12:])
        value = int.from_bytes(address)
        for bits, networks in moves[len(address)].items():
            if bits >= fewest_bits and value >> bits in networks:
                unmatched.pop((len(address), bits, value >> bits), None)
                return (networks[value >> bits] | value % (1 << bits)).to_bytes(len(address))
        return address

    def unless_unset(address: bytes) -> bytes:
        return moved(address) if any(address) else address

    def prefix(value: bytes) -> bytes:
        return moved(value + bytes(8), 64)[:8] if any(value) else value

    return {Role.IPV4: unless_unset, Role.GID: unless_unset, Role.PREFIX: prefix} if table else {}


def marking(dscp: int) -> dict[Role, Change]:
    """Return a change that sets the DSCP and keeps the ECN bits."""
    return {
        Role.TOS: lambda tos: bytes([dscp << 2 | tos[0] & 3]),
        Role.CLASS: lambda opening: (int.from_bytes(opening) & 0xF03F | dscp << 6).to_bytes(2),
    }


def shifting(amount: int) -> Change:
    return lambda psn: ((int.from_bytes(psn) + amount) % (1 << 24)).to_bytes(3)
