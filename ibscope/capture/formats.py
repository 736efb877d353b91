"""The file-level structure of pcap, pcapng and ERF, and telling them apart by content."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from ibscope import limits
from ibscope.capture import constants as record
from ibscope.capture.walker import Walker

PCAP_MICROSECONDS = 0xA1B2C3D4
PCAP_NANOSECONDS = 0xA1B23C4D
PCAPNG_BYTE_ORDER = 0x1A2B3C4D
OPTION_START, OPTION_END = 2, 3  # of a statistics block
OPTION_COMMENT = 1
OPTION_NAME = 2
OPTION_INTERFACE_DROPS = 5
OPTION_SYSTEM_DROPS = 7
OPTION_RESOLUTION = 9
OPTION_TIME_OFFSET = 14

PCAP_MAGICS = {
    struct.pack(order + "I", magic): (order, tick_ns)
    for order in "<>"
    for magic, tick_ns in ((PCAP_MICROSECONDS, 1000), (PCAP_NANOSECONDS, 1))
}
_PCAPNG_ORDERS = {struct.pack(order + "I", PCAPNG_BYTE_ORDER): order for order in "<>"}
# Wireshark's editcap converts all of these.
FOREIGN_FORMATS = {
    b"TRSNIFF data": "Sniffer (DOS)",
    b"XCP\0": "NetXRay",
    b"snoop\0\0\0": "snoop",
    b"GMBU": "Network Monitor",
    b"RTSS": "Network Monitor",
    b"\x34\xcd\xb2\xa1": "modified pcap",
}
ARCHIVES = {b"PK\x03\x04": "zip", b"7z\xbc\xaf": "7-Zip"}


class Damage(Exception):
    """The record at the walker's position is impossible."""


class Interface(NamedTuple):
    link: int
    snaplen: int = 0
    ticks_per_second: int = 1_000_000
    offset_seconds: int = 0
    name: str | None = None


@dataclass(eq=False)
class Drops:
    """The packets that a file says its sniffer lost. The count may grow after the last packet was read."""

    between_records: int = 0
    by_interface: dict[tuple[int, int], int] = field(default_factory=dict)  # by section and interface
    is_stated: bool = False  # The file has a count, even if that is 0.
    span: tuple[int, int] | None = None  # When the sniffer began and ended, if the file says so.

    @property
    def count(self) -> int:
        return max(self.between_records, sum(self.by_interface.values()))  # a file may say it both ways


@dataclass
class Format:
    """What is known at one point of a file. A shallow copy can read on from that point again."""

    byte_order: str = "<"
    interfaces: tuple[Interface, ...] = ()
    drops: Drops = field(default_factory=Drops, compare=False)  # the copies share it

    is_pcap: ClassVar[bool] = False

    def walk(self, chunk: bytearray, walker: Walker) -> None:
        raise NotImplementedError


class Pcap(Format):
    is_pcap = True

    def walk(self, chunk: bytearray, walker: Walker) -> None:
        if not self.interfaces:
            if len(chunk) < 24:
                return
            self.byte_order, tick_ns = PCAP_MAGICS[bytes(chunk[:4])]
            snaplen, link = struct.unpack_from(self.byte_order + "II", chunk, 16)
            # The upper bits of the link type only announce an FCS.
            self.interfaces = (Interface(link & 0xFFFF, snaplen, 1_000_000_000 // tick_ns),)
            walker.at = 24
        [interface] = self.interfaces
        walker.pcap(self.byte_order == ">", 1_000_000_000 // interface.ticks_per_second, interface.link)


class Erf(Format):
    def walk(self, chunk: bytearray, walker: Walker) -> None:
        self.interfaces = (Interface(record.LINK_ERF, ticks_per_second=1 << 32),)
        walker.erf()


class Pcapng(Format):
    _section = 0
    _table = np.empty((0, record.IF_WIDTH), np.int64)

    def walk(self, chunk: bytearray, walker: Walker) -> None:
        """Walk the chunk, stopping at a new section after any packet, so that it has one interface list."""
        while True:
            walker.pcapng(self.byte_order == ">", self._table)
            if walker.damage or walker.at + 12 > len(chunk):
                return
            [kind] = struct.unpack_from(self.byte_order + "I", chunk, walker.at)
            order = self.byte_order
            if kind == record.BLOCK_SECTION and not walker.count:
                order = _PCAPNG_ORDERS.get(bytes(chunk[walker.at + 8 : walker.at + 12]), "")
                if not order:
                    raise Damage("a section header has no byte-order mark")
            elif kind not in (record.BLOCK_INTERFACE, record.BLOCK_STATISTICS):
                return
            size = walker.block_size(order == ">")
            if not size:
                return
            if kind == record.BLOCK_SECTION:
                [version] = struct.unpack_from(order + "H", chunk, walker.at + 12) if size > 12 else [0]
                if version != 1:  # another major version may lay out every block differently
                    raise Damage(f"a section is of pcapng version {version}, and only 1 is defined")
                self.byte_order, self.interfaces, self._table = order, (), Pcapng._table
                self._section += 1
            elif kind == record.BLOCK_STATISTICS:
                self._note_drops(bytes(chunk[walker.at + 8 : walker.at + size - 4]))
            else:
                self._add_interface(bytes(chunk[walker.at + 8 : walker.at + size - 4]))
            walker.at += size

    def _note_drops(self, body: bytes) -> None:
        counts = [
            struct.unpack(self.byte_order + "q", value)[0]
            for code, value in options(body[12:], self.byte_order)
            if code in (OPTION_INTERFACE_DROPS, OPTION_SYSTEM_DROPS) and len(value) == 8
        ]
        times = {
            code: struct.unpack(self.byte_order + "II", value)
            for code, value in options(body[12:], self.byte_order)
            if code in (OPTION_START, OPTION_END) and len(value) == 8
        }
        if len(times) == 2 and len(self.interfaces) == 1:
            ticks = self.interfaces[0].ticks_per_second
            start, end = ((high << 32 | low) * 10**9 // ticks for _, (high, low) in sorted(times.items()))
            self.drops.span = (start, end) if start < end < 1 << 62 else None
        self.drops.is_stated |= any(count >= 0 for count in counts)
        if total := sum(count for count in counts if count > 0):  # all ones means unknown
            [interface] = struct.unpack_from(self.byte_order + "I", body)
            if interface < len(self.interfaces):
                known, key = self.drops.by_interface, (self._section, interface)
                known[key] = max(known.get(key, 0), total)  # each block counts from the start

    def _add_interface(self, body: bytes) -> None:
        if len(body) < 8:
            raise Damage("an interface block is shorter than its own header")
        if len(self.interfaces) == limits.INTERFACES:
            raise Damage(f"a section has more than {limits.INTERFACES} interfaces")
        interface = Interface(*struct.unpack_from(self.byte_order + "HxxI", body))
        for code, value in options(body[8:], self.byte_order):
            if code == OPTION_NAME:
                interface = interface._replace(name=value.rstrip(b"\0").decode(errors="replace"))
            elif code == OPTION_RESOLUTION and value:
                ticks = (2 if value[0] & 0x80 else 10) ** (value[0] & 0x7F)
                if ticks >> 63:
                    raise Damage("an interface's time resolution is impossibly fine")
                interface = interface._replace(ticks_per_second=ticks)
            elif code == OPTION_TIME_OFFSET and len(value) == 8:
                [seconds] = struct.unpack(self.byte_order + "q", value)
                interface = interface._replace(offset_seconds=max(-1 << 40, min(seconds, 1 << 40)))
        self.interfaces += (interface,)
        self._table = np.vstack([self._table, np.array(interface[: record.IF_WIDTH], np.int64)])


def options(block: bytes, byte_order: str) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at + 4 <= len(block):
        code, size = struct.unpack_from(byte_order + "HH", block, at)
        if code == 0:
            return
        yield code, block[at + 4 : at + 4 + size]
        at += 4 + (size + 3 & ~3)


def by_magic(head: bytes) -> Format | None:
    if head[:4] in PCAP_MAGICS:
        return Pcap()
    return Pcapng() if head[:4] == record.BLOCK_SECTION.to_bytes(4) else None


def starts_another_file(state: Format, rest: bytes) -> bool:
    """Return whether a file's header follows, as after `cat`.

    Only pcapng may be continued so, by more pcapng.
    """
    following = by_magic(rest)
    return following is not None and (state.is_pcap or following.is_pcap)


def looks_like_erf(head: bytes) -> bool:
    """Return whether the first records make sense as ERF, which has no magic number."""
    at = records = 0
    while at + record.ERF_SIZE <= len(head) and records < 3:
        kind, flags, size, length = struct.unpack_from(">BBHxxH", head, at + 8)
        kind &= 0x7F
        if not (1 <= kind <= 29 or kind == record.ERF_PADDING) or flags & 0xC0 or size < record.ERF_SIZE:
            return False
        if (
            not records
            and kind in (record.ERF_ETHERNET, record.ERF_INFINIBAND)
            and 0 <= size - 16 - length < 10
        ):
            return True
        at += size
        records += 1
    return records > 1 or (records == 1 and at == len(head))
