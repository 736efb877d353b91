"""Writes pcap and pcapng files that Wireshark opens."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import blocks, kinds
from ibscope.capture import constants as record
from ibscope.capture.destination import Destination, destination
from ibscope.capture.formats import Drops
from ibscope.capture.frames import Frames
from ibscope.capture.output import open_output
from ibscope.capture.packer import pack
from ibscope.capture.reader import Records
from ibscope.errors import CaptureError

_BULK_ROWS = 8  # fewer are written sooner one by one


def _in_erf(table: NDArray[np.int64]) -> NDArray[np.bool_]:
    links = table[:, record.LINK]
    wrapped: NDArray[np.bool_] = (links == record.LINK_INFINIBAND) | (links >= record.LINK_ERF_TYPE)
    return wrapped | (table[:, record.ERF] >= 0)


class Writer:
    def __init__(self, stream: BinaryIO, name: str, classic: bool, microseconds: bool = False) -> None:
        self.count = 0
        self.copied_drops: set[Drops] = set()  # of the files whose records were added
        self._stream = stream
        self._name = name
        self._classic = classic
        self._nanoseconds = not (classic and microseconds)
        self.follows_input = True  # whether a pcap of microseconds is copied as one
        self._interfaces: dict[tuple[int, str | None], int] = {}
        self._link_if_empty = record.LINK_ETHERNET
        if not classic:
            stream.write(blocks.section_block())

    def add(
        self,
        packet: bytes,
        link: int,
        time_ns: int,
        length: int = 0,
        interface_name: str | None = None,
        comments: Sequence[bytes] = (),
    ) -> None:
        length, time_ns = max(length, len(packet)), max(time_ns, 0)
        if not self._nanoseconds:
            time_ns -= time_ns % 1000
        if link == record.LINK_INFINIBAND or link >= record.LINK_ERF_TYPE:
            # Wireshark reads InfiniBand only inside ERF, as ibdump writes it.
            kind = record.ERF_INFINIBAND if link == record.LINK_INFINIBAND else link - record.LINK_ERF_TYPE
            packet = blocks.erf_header(kind, len(packet), length, time_ns) + packet
            link, length = record.LINK_ERF, min(length, 0xFFFF) + record.ERF_SIZE
        interface = self._interface(link, interface_name)
        if self._classic:
            self._stream.write(blocks.pcap_record(packet, length, time_ns, self._nanoseconds))
        else:
            self._stream.write(blocks.packet_block(packet, length, time_ns, interface, comments))
        self.count += 1

    def add_frames(self, frames: Frames) -> None:
        """Write the frames. Their table's INTERFACE column is ignored."""
        self._add_table(frames.data, frames.table, np.zeros(len(frames.table), np.int64), [None])

    def add_records(self, records: Records, rows: slice = slice(None)) -> None:
        if not self._interfaces:
            # A microsecond pcap stays one: some tools read no other kind.
            microseconds = self.follows_input and records.interfaces[0].ticks_per_second == 1_000_000
            self._nanoseconds &= not (self._classic and microseconds and records.place.format.is_pcap)
            self._link_if_empty = records.interfaces[0].link
        self.copied_drops.add(records.place.format.drops)
        records = replace(records, table=records.table[rows]).as_stored()
        table = records.table
        has_options = not self._classic and (table[:, record.OPTIONS_END] > table[:, record.OPTIONS]).any()
        if len(table) >= _BULK_ROWS and not has_options:
            names = [interface.name for interface in records.interfaces]
            self._add_table(records.data, table, table[:, record.INTERFACE], names)
            return
        for row in range(len(table)):
            self.add_record(records, row, records.comments(row) if has_options else ())

    def add_record(self, records: Records, row: int, comments: Sequence[bytes]) -> None:
        """Write one of a file's own records, with these comments in place of those that it has."""
        start, captured, length, time_ns, link, interface, erf, *_ = records.table[row].tolist()
        end = start + captured
        if erf >= 0:
            start, length, link = erf, length + start - erf, record.LINK_ERF
        name = records.interfaces[interface].name
        self.add(bytes(records.data[start:end]), link, time_ns, length, name, comments)

    def _add_table(
        self,
        data: bytearray,
        table: NDArray[np.int64],
        sources: NDArray[np.int64],
        names: Sequence[str | None],
    ) -> None:
        """Write a table of packets in bulk. `sources` has each row's index into the interface `names`."""
        if not len(table):
            return
        keys = np.where(_in_erf(table), record.LINK_ERF, table[:, record.LINK]) | sources << 32
        numbers = np.empty(len(table), np.int64)
        firsts = [0] if (keys == keys[0]).all() else np.sort(np.unique(keys, return_index=True)[1]).tolist()
        for key in keys[firsts].tolist():
            numbers[keys == key] = self._interface(key & 0xFFFFFFFF, names[key >> 32])
        tick_ns = 1 if self._nanoseconds else 1000
        self._stream.write(pack(data, np.ascontiguousarray(table, np.int64), numbers, self._classic, tick_ns))
        self.count += len(table)

    def _interface(self, link: int, name: str | None) -> int:
        key = (link, None if self._classic else name)
        if key not in self._interfaces:
            if self._classic and self._interfaces:
                raise CaptureError(
                    f"{self._name}: a pcap file holds one link type only; write a .pcapng file"
                )
            self._interfaces[key] = len(self._interfaces)
            self._stream.write(
                blocks.pcap_header(link, self._nanoseconds)
                if self._classic
                else blocks.interface_block(link, name)
            )
        return self._interfaces[key]

    def sizes(self, table: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the bytes that each row would take in the file, without comments."""
        erf = table[:, record.ERF]
        headers = np.where(erf >= 0, table[:, record.START] - erf, _in_erf(table) * record.ERF_SIZE)
        stored: NDArray[np.int64] = headers + table[:, record.CAPTURED]
        return 16 + stored if self._classic else 32 + (stored + 3 & ~3)

    def add_drops(
        self, by_interface: int | None, by_system: int | None, span: tuple[int, int] | None = None
    ) -> None:
        """Record how many packets the first interface has lost. Only pcapng has a place for that."""
        if not self._classic and (by_interface, by_system) != (None, None):
            self.finish()
            self._stream.write(blocks.statistics_block(time.time_ns(), by_interface, by_system, span))

    def break_off(self) -> None:
        """Ends the file inside a record, as a capture program that was killed leaves it."""
        self.finish()
        packet = bytes(64)
        whole = (
            blocks.pcap_record(packet, 64, 0, True)
            if self._classic
            else blocks.packet_block(packet, 64, 0, 0, ())
        )
        self._stream.write(whole[: len(whole) // 2])

    def fileno(self) -> int:
        return self._stream.fileno()

    def flush(self) -> None:
        self._stream.flush()

    def finish(self) -> None:
        if not self._interfaces:
            infiniband = self._link_if_empty == record.LINK_INFINIBAND
            self._interface(record.LINK_ERF if infiniband else self._link_if_empty, None)


@contextlib.contextmanager
def open_writer(
    location: str | os.PathLike[str],
    *,
    microseconds: bool = False,
    keep_partial: bool = False,
    classic: bool | None = None,
) -> Iterator[Writer]:
    """Open a capture to write: pcap if it is named .pcap or .cap, compressed or not, and else pcapng.

    `microseconds` asks for the older kind of pcap, which ibdump writes. pcapng keeps nanoseconds.
    `classic` chooses pcap or pcapng whatever the name.
    """
    wanted = location if isinstance(location, Destination) else destination(location, kinds.CAPTURE)
    is_free = classic is None
    if classic is None:
        classic = kinds.format_suffix(wanted.name) in (".pcap", ".cap")
    with open_output(wanted, keep_partial=keep_partial) as stream:
        writer = Writer(stream, wanted.name, classic, microseconds)
        writer.follows_input = is_free
        yield writer
        writer.add_drops(sum(each.count for each in writer.copied_drops) or None, None)
        writer.finish()
