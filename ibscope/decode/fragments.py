"""Joins the IP fragments of a mirror's or tunnel's packets.

The whole packet takes the row of the fragment that completes it, so frame numbers stay the file's.
Fragments of RoCE itself are left alone, since no adapter would join them.
"""

import pickle
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ibscope import limits
from ibscope.capture import constants as record
from ibscope.capture.reader import Records
from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.decode.batch import Indexes, Table
from ibscope.wire import inet, offsets
from ibscope.wire import numbers as n

# What the NOTE of a fragment's span says, if the fragment is known to be part of a tunnel's packet
FIRST, LATER = 1, 2  # in the order of the capture

_TUNNEL_PORTS = (n.PORT_VXLAN, n.PORT_LINUX_VXLAN, n.PORT_GENEVE, n.PORT_SFLOW, n.PORT_MPLS)
_TUNNEL_RULES = (slot.AS_VXLAN, slot.AS_GENEVE, slot.AS_SFLOW)


class _Fragment(NamedTuple):
    packet: bytes  # what the fragments of one packet have in common
    protocol: int
    offset: int
    length: int  # on the wire
    is_last: bool
    content: bytes  # as captured
    head: bytes  # the frame up to the content, without an IPv6 fragment header
    network: int  # where the IP header is in `head`
    number: int


def _fragment(data: bytearray, spans: Table, index: int, frame: int, number: int) -> _Fragment:
    start, limit = spans[index, [slot.START, slot.LIMIT]].tolist()
    outer = index - 1
    while spans[outer, slot.KIND] == kinds.IPV6_EXTENSION:
        outer -= 1
    ip = int(spans[outer, slot.START])
    if spans[outer, slot.KIND] == kinds.IPV4:
        head, protocol = data[frame:start], data[ip + offsets.IPV4_PROTO]
        flags = int.from_bytes(data[ip + 6 : ip + 8])
        packet = data[ip + 12 : ip + 20] + data[ip + 4 : ip + 6] + bytes([protocol])
        offset, has_more, end = (
            8 * (flags & 0x1FFF),
            flags & 0x2000,
            ip + int.from_bytes(data[ip + 2 : ip + 4]),
        )
    else:
        head, protocol = data[frame : start - 8], data[start - 8]
        flags = int.from_bytes(data[start - 6 : start - 4])
        packet = data[ip + 8 : ip + 40] + data[start - 4 : start]
        offset, has_more, end = flags & ~7, flags & 1, ip + 40 + int.from_bytes(data[ip + 4 : ip + 6])
        announcer = ip + offsets.IPV6_NH if outer == index - 2 else int(spans[index - 2, slot.START])
        head[announcer - frame] = protocol
    length, content = max(end, limit) - start, bytes(data[start:limit])
    return _Fragment(
        bytes(packet), protocol, offset, length, not has_more, content, bytes(head), ip - frame, number
    )


def _joined(fragments: dict[int, _Fragment]) -> tuple[bytes, int] | None:
    """Returns the frame, up to the first snapped byte, and its length; None if a fragment is missing."""
    content, length, fragment = b"", 0, None
    while not (fragment and fragment.is_last):
        if not (fragment := fragments.get(length)):
            return None
        content += fragment.content if len(content) == length else b""
        length += fragment.length
    link, ip = fragments[0].head[: fragments[0].network], bytearray(fragments[0].head[fragments[0].network :])
    is_ipv4 = ip[0] >> 4 == 4
    claimed = len(ip) + length - (0 if is_ipv4 else 40)
    if claimed > 0xFFFF:
        return None
    if is_ipv4:
        ip[2:4], ip[6:8], ip[10:12] = claimed.to_bytes(2), bytes(2), bytes(2)
        ip[10:12] = inet.checksum(bytes(ip)).to_bytes(2)
    else:
        ip[4:6] = claimed.to_bytes(2)
    return link + ip + content, len(link) + len(ip) + length


class Defragmenter:
    """Takes chunks in order. `journal` is what `snapshot` gave before the chunk that is to be repeated."""

    def __init__(self, udp_rules: bytes, journal: bytes | None) -> None:
        self._rules = udp_rules
        self._waiting: dict[bytes, dict[int, _Fragment]] = pickle.loads(journal) if journal else {}
        self._notes: dict[int, int] = {}

    def snapshot(self) -> bytes:
        return pickle.dumps(self._waiting) if self._waiting else b""

    def join(self, records: Records, spans: Table) -> Records:
        """Returns the records with each completed packet in place of its last fragment."""
        table, arena = records.table.copy(), bytearray()
        self._notes = {}
        for index in np.flatnonzero(spans[:, slot.KIND] == kinds.IP_FRAGMENT).tolist():
            row = int(spans[index, slot.ROW])
            frame, number = int(table[row, record.START]), records.place.first_number + row
            fragment = _fragment(records.data, spans, index, frame, number)
            fragments = self._hold(fragment)
            if fragment.protocol == n.IP_UDP and not self._is_tunnel(fragments.get(0)):
                continue
            if whole := _joined(fragments):
                del self._waiting[fragment.packet]
                stored = len(records.data) + len(arena)
                arena += table[row].tobytes() + whole[0]
                table[row, : record.LENGTH + 1] = stored + table[row].nbytes, len(whole[0]), whole[1]
                table[row, record.ERF :] = record.REASSEMBLED, stored, stored
            first, *later = sorted(each.number for each in fragments.values())
            self._notes |= {**dict.fromkeys((*later, number), LATER), first: FIRST}
        return replace(records, data=records.data + arena, table=table) if arena else records

    def mark(self, spans: Table, numbers: Indexes) -> None:
        """Sets the NOTE of each fragment that the last chunk still has."""
        found = np.flatnonzero(spans[:, slot.KIND] == kinds.IP_FRAGMENT)
        spans[found, slot.NOTE] = [
            self._notes.get(each, 0) for each in numbers[spans[found, slot.ROW]].tolist()
        ]

    def _hold(self, fragment: _Fragment) -> dict[int, _Fragment]:
        fragments = self._waiting.pop(fragment.packet, {})
        earlier = fragments.get(fragment.offset, fragment)
        oldest = min((each.number for each in fragments.values()), default=fragment.number)
        if (
            earlier.content != fragment.content  # another packet has the same ID
            or fragment.number - oldest > limits.FRAGMENT_FRAMES
            or len(fragments) == limits.FRAGMENTS_PER_PACKET
            or sum(each.length for each in fragments.values()) > 0xFFFF
        ):
            fragments = {}
        if len(self._waiting) == limits.FRAGMENTED_PACKETS:
            del self._waiting[next(iter(self._waiting))]
        fragments.setdefault(fragment.offset, fragment)
        self._waiting[fragment.packet] = fragments
        return fragments

    def _is_tunnel(self, first: _Fragment | None) -> bool:
        if first is None:
            return False
        port = int.from_bytes(first.content[2:4])
        rule = self._rules[port] or self._rules[int.from_bytes(first.content[:2])]
        return rule in _TUNNEL_RULES if rule else port in _TUNNEL_PORTS


def tunnel_fragments(spans: Table, *notes: int) -> Indexes:
    """Returns the rows of the fragments that are marked with one of these notes."""
    found = spans[spans[:, slot.KIND] == kinds.IP_FRAGMENT]
    rows: Indexes = found[np.isin(found[:, slot.NOTE], notes), slot.ROW]
    return rows
