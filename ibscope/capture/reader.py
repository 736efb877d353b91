"""Reads a capture once, front to back, as chunks of records."""

import codecs
import copy
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.capture import formats
from ibscope.capture.formats import Damage, Format, Interface
from ibscope.capture.source import Location, Readable, Source, SourceFailure
from ibscope.capture.walker import Walker, with_room
from ibscope.errors import CaptureError, DamagedCaptureError

CHUNK_BYTES = 2 << 20
# Each chunk has a fixed cost, so a file of long packets is read in larger ones, to have about so many rows.
_WANTED_ROWS, _LARGEST_CHUNK = 8192, 4 * CHUNK_BYTES
_SHORTEST_RECORD = 16
_SNIFF_BYTES = 1 << 17


@dataclass(frozen=True)
class Place:
    """Where a chunk lies in the uncompressed capture, and all that is needed to read it again."""

    offset: int
    size: int
    format: Format
    first_number: int
    previous_ns: int
    origin_ns: int


@dataclass(frozen=True)
class Records:
    data: bytearray
    table: NDArray[np.int64]  # a row per packet; see constants.py
    place: Place
    byte_order: str
    interfaces: tuple[Interface, ...]

    def __len__(self) -> int:
        return len(self.table)

    @property
    def has_nanoseconds(self) -> bool:
        is_coarse = all(interface.ticks_per_second <= 1_000_000 for interface in self.interfaces)
        return not is_coarse or bool((self.table[:, record.ERF] >= 0).any())

    def as_stored(self) -> "Records":
        """Return the file's own records, without the packets that were reassembled or taken out of them."""
        if self.table[:, record.ERF].min(initial=0) >= -1:
            return self
        table = self.table.copy()
        for row in np.flatnonzero(table[:, record.ERF] < -1).tolist():
            table[row] = np.frombuffer(self.data, np.int64, record.WIDTH, table[row, record.OPTIONS])
        return replace(self, table=table[np.diff(table[:, record.START], prepend=-1) != 0])

    def packet(self, row: int) -> bytes:
        start, captured = self.table[row, : record.CAPTURED + 1].tolist()
        return bytes(self.data[start : start + captured])

    def comments(self, row: int) -> list[bytes]:
        start, end = self.table[row, record.OPTIONS : record.OPTIONS_END + 1].tolist()
        found = formats.options(bytes(self.data[start:end]), self.byte_order)
        return [value for code, value in found if code == formats.OPTION_COMMENT]


@cache
def keep_freed_memory() -> None:
    """Free one large block, after which glibc reuses the chunks' memory instead of faulting in new."""
    np.empty(24 << 20, np.uint8)


def _walk(chunk: bytearray, state: Format) -> tuple[NDArray[np.int64], Walker, str | None]:
    """Return the chunk's records, the walker that found them, and the damage that follows them."""
    table = np.empty((min(record.ROWS_PER_CHUNK, len(chunk) // _SHORTEST_RECORD + 1), record.WIDTH), np.int64)
    walker = Walker(chunk, table)
    try:
        state.walk(chunk, walker)
        damage = walker.damage
    except Damage as error:
        damage = str(error)
    return table[: walker.count], walker, damage


def reread(place: Place, chunk: bytearray) -> Records:
    """Return the records of a chunk that a Reader delivered before."""
    state = copy.copy(place.format)
    table, _, _ = _walk(chunk, state)
    return Records(chunk, table, place, state.byte_order, state.interfaces)


class Reader:
    """Yields a capture's records. At damage it raises DamagedCaptureError after the last good one."""

    def __init__(self, location: Location, chunk_bytes: int = CHUNK_BYTES, name: str | None = None) -> None:
        self.source = Source(location, name)
        self.name = self.source.name
        self._chunk_bytes = chunk_bytes
        self._input: Readable = self.source
        self._unread = bytearray()
        self._is_text = False
        try:
            self.format = self._identify()
        except BaseException:
            self.close()
            raise

    @property
    def is_verbatim(self) -> bool:
        """Whether a Place's offset is an offset in the source itself."""
        return not self.source.compression and not self._is_text

    @property
    def progress(self) -> float | None:
        return self.source.progress

    def _read_more(self, count: int) -> bool:
        kept = len(self._unread)
        grown = with_room(self._unread, count)
        more = self._input.fill(memoryview(grown)[kept:])
        # Copied, not shrunk: a profiler that keeps `fill`'s frame keeps its view, which forbids resizing.
        self._unread = grown if more == count else grown[: kept + more]
        return more > 0

    def _head(self, wanted: int) -> bytes:
        try:
            while len(self._unread) < wanted and self._read_more(wanted - len(self._unread)):
                pass
        except SourceFailure as failure:
            if not self._unread:
                raise CaptureError(f"{self.name}: {failure}") from None
        return bytes(self._unread)

    def _identify(self) -> Format:
        if known := formats.by_magic(self._head(4)):
            return known
        head = self._head(_SNIFF_BYTES)
        if not head:
            raise CaptureError(f"{self.name}: the file is empty")
        for magic, name in formats.FOREIGN_FORMATS.items():
            if head.startswith(magic):
                converted = shlex.quote(os.path.splitext(os.path.basename(self.name))[0] + ".pcapng")
                raise CaptureError(
                    f"{self.name}: ibscope does not read {name} files; "
                    f"convert it with: editcap -F pcapng {shlex.quote(self.name)} {converted}"
                )
        archive = next((name for magic, name in formats.ARCHIVES.items() if head.startswith(magic)), None)
        if archive or head[257:262] == b"ustar":
            raise CaptureError(f"{self.name}: is a {archive or 'tar'} archive; unpack it first")

        from ibscope.capture import hexdump

        if hexdump.is_text(head):
            self._input = hexdump.HexAsPcapng(self.name, head, self.source)
            self._unread, self._is_text = bytearray(), True
            return formats.Pcapng()
        if formats.looks_like_erf(head):
            return formats.Erf()
        if head.startswith(codecs.BOM_UTF16_LE):
            raise CaptureError(
                f"{self.name}: is binary data that was re-encoded as UTF-16, as by PowerShell's >, which "
                "alters bytes; write the capture with -w, and copy it with scp"
            )
        raise CaptureError(
            f"{self.name}: not a pcap, pcapng, ERF or hex dump file (it starts with {head[:4].hex(' ')})"
        )

    def __iter__(self) -> Iterator[Records]:
        keep_freed_memory()
        place = Place(0, 0, self.format, 1, record.NO_TIME, record.NO_TIME)
        starved, wanted = len(self._unread) <= 4, self._chunk_bytes
        may_grow = wanted == CHUNK_BYTES and bool(self.source.size)
        while True:
            try:
                if starved and not self._read_more(wanted):
                    if self._unread:
                        part = "a record" if place.offset else "its header"
                        raise self._damaged(place, f"the file is cut short in {part}")
                    return
            except SourceFailure as failure:
                raise self._damaged(place, str(failure)) from None
            chunk, before = self._unread, copy.copy(self.format)
            table, walker, damage = _walk(chunk, self.format)
            used = walker.at
            self.format.drops.between_records += walker.dropped
            self._unread = chunk[used:]
            starved = len(table) < record.ROWS_PER_CHUNK and not (
                used and formats.by_magic(bytes(self._unread[:4]))
            )
            if may_grow and len(table):
                wanted = min(max(_WANTED_ROWS * used // len(table), CHUNK_BYTES), _LARGEST_CHUNK)
            times = table[:, record.TIME]
            if len(times) and record.NO_TIME in (times[0], times[-1]):
                times = times[times != record.NO_TIME]
            origin = int(times[0]) if place.origin_ns == record.NO_TIME and len(times) else place.origin_ns
            place = replace(place, size=used, format=before, origin_ns=origin)
            if len(table):
                yield Records(chunk, table, place, self.format.byte_order, self.format.interfaces)
            place = replace(
                place,
                offset=place.offset + used,
                first_number=place.first_number + len(table),
                previous_ns=int(times[-1]) if len(times) else place.previous_ns,
            )
            if damage and formats.starts_another_file(self.format, bytes(self._unread[:4])):
                damage = "a second capture file starts here, as after cat; join captures with mergecap"
            if damage:
                raise self._damaged(place, damage)

    def _damaged(self, place: Place, reason: str) -> DamagedCaptureError:
        after = (
            f"after frame {place.first_number - 1}" if place.first_number > 1 else "before the first frame"
        )
        if self._is_text:
            return DamagedCaptureError(f"{self.name}: {reason} ({after})")
        where = f"byte {place.offset}" + (" of the uncompressed data" if self.source.compression else "")
        return DamagedCaptureError(f"{self.name}: {reason} (at {where}, {after})", place.offset)

    def close(self) -> None:
        self.source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
