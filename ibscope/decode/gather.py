"""The hot loops that turn spans into columns."""

from typing import Any

import cython
import numpy as np
from numpy.typing import NDArray

from ibscope.wire.checksums import vcrc

if not cython.compiled:
    from ibscope.capture import constants as record
    from ibscope.decode import constants as slot
    from ibscope.native import (
        Bytes,
        Ints,
        Longs,
        Words,
        WritableBytes,
        be64,
        bytes_of,
        i64,
        ints_of,
        le16,
        le32,
        longs_of,
        prefetch,
        u64,
        words_of,
    )
    from ibscope.wire.checksums import long_icrc, short_icrc


def find(spans: NDArray[np.int32], kind: i64, size: i64) -> NDArray[np.int64]:
    """Returns the indexes of the spans of one kind that have at least `size` captured bytes."""
    table: Ints = ints_of(spans)
    ahead: Bytes = bytes_of(spans)
    found = np.empty(len(spans), np.int64)
    indexes: Longs = longs_of(found)
    total: i64 = len(spans)
    count: i64 = 0
    index: i64
    with cython.nogil:
        for index in range(total):
            entry: i64 = index * slot.SPAN_WIDTH
            prefetch(ahead, 4 * entry + 2048)
            if (
                table[entry + slot.KIND] == kind
                and table[entry + slot.START] + size <= table[entry + slot.LIMIT]
            ):
                indexes[count] = index
                count += 1
    return found[:count]


def rows_noting(spans: NDArray[np.int32], kind: i64, note: i64) -> NDArray[np.int32]:
    """Returns the frame of each span of one kind that has this note. It is quick only if few have."""
    table: Ints = ints_of(spans)
    total: i64 = len(spans)
    rows = []
    index: i64
    for index in range(total):
        entry: i64 = index * slot.SPAN_WIDTH
        if table[entry + slot.KIND] == kind and table[entry + slot.NOTE] == note:
            rows.append(table[entry + slot.ROW])
    return np.array(rows, np.int32)


def cells(spans: NDArray[np.int32], found: NDArray[np.integer[Any]], column: i64) -> NDArray[np.int32]:
    """Returns spans[found, column], several times faster than NumPy and without holding the GIL."""
    found, values = np.ascontiguousarray(found, np.int64), np.empty(len(found), np.int32)
    table: Ints = ints_of(spans)
    indexes: Longs = longs_of(found)
    result: Ints = ints_of(values)
    count: i64 = len(found)
    index: i64
    with cython.nogil:
        for index in range(count):
            result[index] = table[indexes[index] * slot.SPAN_WIDTH + column]
    return values


def spans_of_rows(spans: NDArray[np.int32], new_rows: NDArray[np.int32]) -> NDArray[np.int32]:
    """Returns the spans of the frames that have a new row (not -1), renumbered."""
    kept = np.empty_like(spans)
    table: Ints = ints_of(spans)
    result: Ints = ints_of(kept)
    rows: Ints = ints_of(new_rows)
    count: i64 = len(spans)
    filled: i64 = 0
    index: i64
    column: i64
    with cython.nogil:
        for index in range(count):
            entry: i64 = index * slot.SPAN_WIDTH
            if rows[table[entry + slot.ROW]] >= 0:
                for column in range(slot.SPAN_WIDTH):
                    result[filled + column] = table[entry + column]
                result[filled + slot.ROW] = rows[table[entry + slot.ROW]]
                filled += slot.SPAN_WIDTH
    return kept[: filled // slot.SPAN_WIDTH]


def numbers(chunk: bytearray, starts: NDArray[np.integer[Any]], offset: int, bits: int) -> NDArray[np.uint64]:
    """Returns the big-endian number `offset` bits after each start. It must lie within eight bytes."""
    starts, values = np.ascontiguousarray(starts, np.int32), np.empty(len(starts), np.uint64)
    data: Bytes = bytes_of(chunk)
    places: Ints = ints_of(starts)
    result: Words = words_of(values)
    # Read as the eight bytes that end with the field: a record header always precedes it.
    ahead: i64 = (offset + bits + 7 >> 3) - 8
    shift: i64 = -(offset + bits) & 7
    mask: u64 = (1 << bits) - 1
    last: i64 = len(chunk) - 8
    count: i64 = len(values)
    index: i64
    with cython.nogil:
        for index in range(count):
            prefetch(data, places[min(index + 16, count - 1)] + ahead)
            at: i64 = places[index] + ahead
            result[index] = be64(data, at) >> shift & mask if 0 <= at <= last else 0
    return values


def octets(chunk: bytearray, starts: NDArray[np.integer[Any]], size: int) -> NDArray[np.bytes_]:
    """Returns the `size` bytes at each start, as NumPy byte strings."""
    windows = np.ndarray(max(len(chunk) - size + 1, 0), f"S{size}", chunk, strides=(1,))
    values: NDArray[np.bytes_] = windows[starts]
    return values


def previous_times(records: NDArray[np.int64], before: i64) -> NDArray[np.int64]:
    """Returns, for each record, the time of the last record before it that has one."""
    times = np.empty(len(records), np.int64)
    result: Longs = longs_of(times)
    table: Longs = longs_of(records)
    count: i64 = len(records)
    row: i64
    with cython.nogil:
        for row in range(count):
            result[row] = before
            if table[row * record.WIDTH + record.TIME] != record.NO_TIME:
                before = table[row * record.WIDTH + record.TIME]
    return times


def cut_among(
    facts: NDArray[np.int32], chosen: NDArray[np.int32], most: i64
) -> tuple[int, list[int], NDArray[np.int64]]:
    """Returns how many of the chosen frames are cut short, and the rows of the first `most`.

    The third result has the rows of all frames, chosen or not, that are cut before any RDMA payload.
    """
    table: Ints = ints_of(facts)
    ahead: Bytes = bytes_of(facts)
    marks: Ints = ints_of(chosen)
    headless = np.empty(len(facts), np.int64)
    headless_rows: Longs = longs_of(headless)
    total: i64 = len(facts)
    count: i64 = 0
    headless_count: i64 = 0
    rows = []
    row: i64
    for row in range(total):
        prefetch(ahead, 4 * ((row + 32) * slot.FACT_WIDTH + slot.CUT))
        prefetch(ahead, 4 * ((row + 32) * slot.FACT_WIDTH + slot.PAYLOAD))
        if table[row * slot.FACT_WIDTH + slot.CUT]:
            if marks[row]:
                if count < most:
                    rows.append(row)
                count += 1
            if not table[row * slot.FACT_WIDTH + slot.PAYLOAD]:
                headless_rows[headless_count] = row
                headless_count += 1
    return count, rows, headless[:headless_count]


def icrc_statuses(chunk: bytearray, facts: NDArray[np.int32]) -> NDArray[np.uint8]:
    statuses = np.zeros(len(facts), np.uint8)
    result: WritableBytes = bytes_of(statuses)
    data: Bytes = bytes_of(chunk)
    table: Ints = ints_of(facts)
    count: i64 = len(facts)
    expected: i64
    row: i64
    long_ones: i64 = 0
    with cython.nogil:
        for row in range(count):
            fact: i64 = row * slot.FACT_WIDTH
            soon: i64 = table[min(row + 8, count - 1) * slot.FACT_WIDTH + slot.ICRC]
            prefetch(data, soon)
            prefetch(data, soon - 44)
            at: i64 = table[fact + slot.ICRC]
            route: i64 = table[fact + slot.ROUTE]
            if at - route >= 320:
                long_ones += 1
            elif at:
                expected = short_icrc(data, table[fact + slot.CARRIER], route, table[fact + slot.BTH], at)
                result[row] = slot.GOOD if expected == le32(data, at) else slot.BAD
    # The library needs the GIL, and taking that for each packet would cost more than its CRC.
    for row in range(count if long_ones else 0):
        fact = row * slot.FACT_WIDTH
        at, route = table[fact + slot.ICRC], table[fact + slot.ROUTE]
        if at - route >= 320:
            prefetch(data, table[min(row + 1, count - 1) * slot.FACT_WIDTH + slot.BTH] + 64)
            expected = long_icrc(data, table[fact + slot.CARRIER], route, table[fact + slot.BTH], at)
            result[row] = slot.GOOD if expected == le32(data, at) else slot.BAD
    return statuses


def vcrc_statuses(chunk: bytearray, facts: NDArray[np.int32]) -> NDArray[np.uint8]:
    statuses = np.zeros(len(facts), np.uint8)
    result: WritableBytes = bytes_of(statuses)
    data: Bytes = bytes_of(chunk)
    table: Ints = ints_of(facts)
    row: i64
    for row in range(len(facts)):
        at: i64 = table[row * slot.FACT_WIDTH + slot.VCRC]
        if at:
            expected: i64 = vcrc(chunk, table[row * slot.FACT_WIDTH + slot.LRH], at)
            result[row] = slot.GOOD if expected == le16(data, at) else slot.BAD
    return statuses
