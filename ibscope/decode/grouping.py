"""The hot loops that sort frames into groups, by their addresses or by their times, and sum each group."""

from typing import Any, NamedTuple

import cython
import numpy as np
from numpy.typing import NDArray

if not cython.compiled:
    from ibscope.capture import constants as record
    from ibscope.decode import constants as slot
    from ibscope.decode import kinds
    from ibscope.native import (
        Bytes,
        Flag,
        Ints,
        Longs,
        WritableBytes,
        be32,
        be64,
        bytes_of,
        copy_bytes,
        i64,
        ints_of,
        longs_of,
        prefetch,
        u64,
    )

_KEY = np.dtype([("addresses", "u1", 32), ("size", "i8"), ("label", "i8"), ("hash", "i8")])
_SPREAD = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, which scatters near numbers far apart
_FIRST_ROOM = 256

Totals = NamedTuple(  # noqa: UP014  # Cython would drop a class's annotations.
    "Totals", [("first_frame", Any), ("frames", Any), ("bytes", Any), ("first_time", Any), ("last_time", Any)]
)


def packets_with(
    chunk: bytearray, spans: NDArray[np.int32], kind: i64
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32], NDArray[np.int64]]:
    """Finds each Ethernet, IPv4, IPv6, TCP or UDP header of one kind whose addresses and ports were captured.

    Returns each one's frame, where its two addresses start, the size of an address, and both ports or 0.
    The addresses of TCP and UDP are those of the IP header before them.
    """
    total: i64 = len(spans)
    found, found_ports = np.empty((3, total), np.int32), np.empty(total, np.int64)
    result: Ints = ints_of(found)
    ports: Longs = longs_of(found_ports)
    table: Ints = ints_of(spans)
    ahead: Bytes = bytes_of(spans)
    data: Bytes = bytes_of(chunk)
    has_ports: Flag = kind == kinds.TCP or kind == kinds.UDP
    count: i64 = 0
    index: i64
    with cython.nogil:
        for index in range(total):
            entry: i64 = index * slot.SPAN_WIDTH
            prefetch(ahead, 4 * entry + 2048)
            if table[entry + slot.KIND] != kind:
                continue
            row: i64 = table[entry + slot.ROW]
            ports[count] = 0
            if has_ports:
                if table[entry + slot.START] + 4 > table[entry + slot.LIMIT]:
                    continue
                prefetch(data, table[min(index + 64, total - 1) * slot.SPAN_WIDTH + slot.START])
                ports[count] = be32(data, table[entry + slot.START])
                while entry and kinds.IPV4 != table[entry + slot.KIND] != kinds.IPV6:
                    entry -= slot.SPAN_WIDTH
            start: i64 = table[entry + slot.START]
            size: i64 = slot.MAC
            if table[entry + slot.KIND] == kinds.IPV4:
                start, size = start + 12, slot.IPV4
            elif table[entry + slot.KIND] == kinds.IPV6:
                start, size = start + 8, slot.IPV6
            if start + 2 * size <= table[entry + slot.LIMIT] and table[entry + slot.ROW] == row:
                result[count], result[total + count], result[2 * total + count] = row, start, size
                count += 1
    return found[0, :count], found[1, :count], found[2, :count], found_ports[:count]


class Directions:
    """Numbers directions from 0, as they first appear. Each is two addresses and a label, such as ports."""

    def __init__(self) -> None:
        self.count = 0
        self._keys = np.zeros(0, _KEY)
        self._slots = np.zeros(0, np.int32)  # a hash table of numbers plus 1, at most half full

    @property
    def labels(self) -> NDArray[np.int64]:
        return self._keys["label"][: self.count]

    def addresses(self, number: int) -> tuple[bytes, bytes]:
        """Returns a direction's addresses, in the order that they have in a packet."""
        both, size = self._keys["addresses"][number].tobytes(), int(self._keys["size"][number])
        return both[:size], both[size : 2 * size]

    def number(self, chunk: bytearray, starts: Any, sizes: Any, labels: Any) -> NDArray[np.int32]:
        """Returns each packet's direction. Its two addresses must lie side by side from its start on."""
        columns = [np.ascontiguousarray(each, np.int32) for each in (starts, sizes)]
        labels, numbers, done = np.ascontiguousarray(labels, np.int64), np.empty(len(starts), np.int32), 0
        while done < len(numbers):
            if self.count == len(self._keys):
                self._grow()
            done = self._number_from(done, chunk, columns[0], columns[1], labels, numbers)
        return numbers

    def _grow(self) -> None:
        self._keys = np.concatenate([self._keys, np.zeros(self.count or _FIRST_ROOM, _KEY)])
        self._slots, hashed = np.zeros(2 * len(self._keys), np.int32), self._keys["hash"].copy()
        slots: Ints = ints_of(self._slots)
        hashes: Longs = longs_of(hashed)
        mask: i64 = len(self._slots) - 1
        number: i64
        for number in range(self.count):
            place: i64 = hashes[number] & mask
            while slots[place]:
                place = place + 1 & mask
            slots[place] = number + 1

    def _number_from(
        self, index: i64, chunk: bytearray, all_starts: Any, all_sizes: Any, all_labels: Any, numbers: Any
    ) -> int:
        """Numbers the packets from `index` on until the table is full, and returns where it stopped."""
        data: Bytes = bytes_of(chunk)
        starts: Ints = ints_of(all_starts)
        sizes: Ints = ints_of(all_sizes)
        labels: Longs = longs_of(all_labels)
        result: Ints = ints_of(numbers)
        slots: Ints = ints_of(self._slots)
        as_bytes, as_longs = self._keys.view(np.uint8), self._keys.view(np.int64)
        addresses: WritableBytes = bytes_of(as_bytes)
        keys: Longs = longs_of(as_longs)
        width: i64 = _KEY.itemsize // 8
        size_at: i64 = width - 3
        label_at: i64 = width - 2
        hash_at: i64 = width - 1
        spread: u64 = _SPREAD
        word: u64 = (1 << 64) - 1
        mask: i64 = len(self._slots) - 1
        room: i64 = len(self._keys)
        count: i64 = self.count
        total: i64 = len(numbers)
        with cython.nogil:
            while index < total and count < room:
                prefetch(data, starts[min(index + 16, total - 1)])
                start: i64 = starts[index]
                last: i64 = 2 * sizes[index] - 8  # The last eight bytes may overlap those before.
                mixed: u64 = (labels[index] * spread ^ be64(data, start + last)) * spread & word
                at: i64 = 0
                while at < last:
                    mixed = (mixed ^ mixed >> 32 ^ be64(data, start + at)) * spread & word
                    at += 8
                hashed: i64 = ((mixed ^ mixed >> 32) * spread & word) >> 32
                place: i64 = hashed & mask
                while slots[place]:
                    key: i64 = (slots[place] - 1) * width
                    if keys[key + label_at] == labels[index] and keys[key + size_at] == sizes[index]:
                        at = 0
                        while at < last and be64(data, start + at) == be64(addresses, 8 * key + at):
                            at += 8
                        if at >= last and be64(data, start + last) == be64(addresses, 8 * key + last):
                            break
                    place = place + 1 & mask
                if not slots[place]:
                    key = count * width
                    copy_bytes(addresses, 8 * key, data, start, last + 8)
                    keys[key + size_at], keys[key + label_at] = sizes[index], labels[index]
                    keys[key + hash_at] = hashed
                    count += 1
                    slots[place] = count
                result[index] = slots[place] - 1
                index += 1
        self.count = count
        return index


class Traffic:
    """Sums frames by group. A frame without a time counts as being at the capture's start."""

    def __init__(self) -> None:
        self._table = np.zeros((0, len(Totals._fields)), np.int64)

    def totals(self, count: int) -> Totals:
        """Returns a column for each figure, with times since the start. All are 0 for an empty group."""
        self._make_room(count)
        return Totals(*self._table[:count].T)

    def _make_room(self, count: int) -> None:
        if count > len(self._table):
            self._table = np.pad(self._table, ((0, 2 * count - len(self._table)), (0, 0)))

    def add(self, groups: Any, rows: Any, numbers: Any, records: Any, origin_ns: i64) -> None:
        """Adds the frames at `rows` of a batch's numbers and records, each to its group."""
        groups, rows = np.ascontiguousarray(groups, np.int32), np.ascontiguousarray(rows, np.int32)
        self._make_room(int(groups.max(initial=-1)) + 1)
        group_of: Ints = ints_of(groups)
        row_of: Ints = ints_of(rows)
        frames: Longs = longs_of(numbers)
        table: Longs = longs_of(records)
        sums: Longs = longs_of(self._table)
        width: i64 = len(Totals._fields)
        count: i64 = len(rows)
        index: i64
        with cython.nogil:
            for index in range(count):
                entry: i64 = row_of[index] * record.WIDTH
                time: i64 = table[entry + record.TIME]
                time = 0 if time == record.NO_TIME else time - origin_ns
                at: i64 = group_of[index] * width  # The columns are those of Totals, in order.
                if not sums[at + 1]:
                    sums[at], sums[at + 3], sums[at + 4] = frames[row_of[index]], time, time
                sums[at + 1] += 1
                sums[at + 2] += table[entry + record.LENGTH]
                sums[at + 3], sums[at + 4] = min(sums[at + 3], time), max(sums[at + 4], time)


def runs_in_time(
    records: NDArray[np.int64], origin_ns: i64, interval_ns: i64
) -> tuple[NDArray[np.int64], NDArray[np.int64], int]:
    """Cuts the records into runs that each lie in one interval, counted from the origin.

    Returns each run's first row and interval, and the latest time since the origin. A record from before the
    origin, or without a time, lies in the first interval.
    """
    total: i64 = len(records)
    runs = np.empty((2, total), np.int64)
    result: Longs = longs_of(runs)
    table: Longs = longs_of(records)
    count: i64 = 0
    opening: i64 = -interval_ns  # of the interval that the last record was in
    latest: i64 = 0
    row: i64
    with cython.nogil:
        for row in range(total):
            time: i64 = table[row * record.WIDTH + record.TIME]
            time = 0 if time == record.NO_TIME else max(time - origin_ns, 0)
            latest = max(latest, time)
            if time < opening or time - interval_ns >= opening:
                opening = time - time % interval_ns
                result[count], result[total + count] = row, time // interval_ns
                count += 1
    return runs[0, :count], runs[1, :count], latest
