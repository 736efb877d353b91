"""The hot loop that turns a table of packets into pcap records or pcapng blocks."""

from typing import Any

import cython

if not cython.compiled:
    from ibscope.capture import constants as record
    from ibscope.native import (
        Bytes,
        Flag,
        Longs,
        WritableBytes,
        bytes_of,
        copy_bytes,
        i64,
        longs_of,
        scratch_bytes,
    )


def pack(data: Any, table: Any, interfaces: Any, classic: Flag, tick_ns: i64) -> bytearray:
    """Return the packets as records. `interfaces` has each row's; both arrays must be contiguous."""
    source: Bytes = bytes_of(data)
    rows: Longs = longs_of(table)
    numbers: Longs = longs_of(interfaces)
    count: i64 = min(len(table), len(interfaces))
    packed = scratch_bytes(_packed_size(rows, count, len(data), classic))
    target: WritableBytes = bytes_of(packed)
    at: i64 = 0
    index: i64
    with cython.nogil:
        for index in range(count):
            at = _record(target, at, source, rows, index * record.WIDTH, numbers[index], classic, tick_ns)
    return packed


@cython.cfunc
def _packed_size(rows: Longs, count: i64, available: i64, classic: Flag) -> i64:
    total: i64 = 0
    index: i64
    for index in range(count):
        row: i64 = index * record.WIDTH
        start: i64 = rows[row + record.START]
        captured: i64 = rows[row + record.CAPTURED]
        if not (
            0 <= start <= available and 0 <= captured <= available - start and rows[row + record.ERF] <= start
        ):
            raise ValueError(f"row {index} lies outside its buffer")
        stored: i64 = _erf_size(rows, row) + captured
        total += 16 + stored if classic else 32 + (stored + 3 & ~3)
    return total


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _erf_size(rows: Longs, row: i64) -> i64:
    """Return the size of the ERF headers that the packet came with, or of the one that it needs."""
    if rows[row + record.ERF] >= 0:
        return rows[row + record.START] - rows[row + record.ERF]
    link: i64 = rows[row + record.LINK]
    return record.ERF_SIZE if link == record.LINK_INFINIBAND or link >= record.LINK_ERF_TYPE else 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _record(
    target: WritableBytes,
    at: i64,
    source: Bytes,
    rows: Longs,
    row: i64,
    interface: i64,
    classic: Flag,
    tick_ns: i64,
) -> i64:
    """Write one packet's record at `at`, and return where the next one goes."""
    captured: i64 = rows[row + record.CAPTURED]
    length: i64 = max(rows[row + record.LENGTH], captured)
    time: i64 = max(rows[row + record.TIME], 0)
    seconds: i64 = min(time // 1_000_000_000, _largest_u32())
    ticks: i64 = time % 1_000_000_000 if tick_ns == 1 else time % 1_000_000_000 // 1000
    erf_size: i64 = _erf_size(rows, row)
    stored: i64 = erf_size + captured
    body: i64 = at + (16 if classic else 28)
    end: i64 = body + stored
    if classic:
        _put32(target, at, seconds)
        _put32(target, at + 4, ticks)
    else:
        _put32(target, end, 0)  # the padding
        end = body + (stored + 3 & ~3) + 4
        _put32(target, at, record.BLOCK_PACKET)
        _put32(target, at + 4, end - at)
        _put32(target, at + 8, interface)
        _put32(target, at + 12, time >> 32)
        _put32(target, at + 16, time)
        _put32(target, end - 4, end - at)
    if rows[row + record.ERF] >= 0:
        copy_bytes(target, body, source, rows[row + record.ERF], erf_size)
    elif erf_size:
        link: i64 = rows[row + record.LINK]
        length = min(length, 0xFFFF)
        _put32(target, body, (((ticks * tick_ns) << 32) + 500_000_000) // 1_000_000_000)
        _put32(target, body + 4, seconds)
        target[body + 8] = record.ERF_INFINIBAND if link == record.LINK_INFINIBAND else link & 0xFF
        target[body + 9] = record.ERF_VARIABLE_LENGTH
        _put16_big(target, body + 10, min(stored, 0xFFFF))
        _put16_big(target, body + 12, 0)
        _put16_big(target, body + 14, length)
    _put32(target, body - 8, stored)
    _put32(target, body - 4, min(erf_size + length, _largest_u32()))
    copy_bytes(target, body + erf_size, source, rows[row + record.START], captured)
    return end


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _largest_u32() -> i64:
    one: i64 = 1  # a literal this large would be a Python object
    return (one << 32) - 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _put32(target: WritableBytes, at: i64, value: i64) -> i64:
    target[at] = value & 0xFF
    target[at + 1] = value >> 8 & 0xFF
    target[at + 2] = value >> 16 & 0xFF
    target[at + 3] = value >> 24 & 0xFF
    return at + 4


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _put16_big(target: WritableBytes, at: i64, value: i64) -> i64:
    target[at] = value >> 8 & 0xFF
    target[at + 1] = value & 0xFF
    return at + 2
