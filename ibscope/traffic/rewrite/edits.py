"""The hot loops that change and move packet bytes. `starts` and `stops` are contiguous int64 arrays."""

from collections.abc import Callable

import cython
import numpy as np
from numpy.typing import NDArray

if not cython.compiled:
    from ibscope.decode import constants as slot
    from ibscope.decode import kinds as kind
    from ibscope.native import (
        Bytes,
        Ints,
        Longs,
        WritableBytes,
        bytes_of,
        copy_bytes,
        i64,
        ints_of,
        longs_of,
        scratch_bytes,
    )


def substitute(
    old: bytearray,
    new: bytearray,
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    size: i64,
    change: Callable[[bytes], bytes],
) -> None:
    """Replace each field by what `change` makes of it. A field that is cut short is padded with zeros."""
    source: Bytes = bytes_of(old)
    target: WritableBytes = bytes_of(new)
    firsts: Longs = longs_of(starts)
    lasts: Longs = longs_of(stops)
    known: dict[bytes, bytes] = {}
    index: i64
    for index in range(len(starts)):
        at: i64 = firsts[index]
        count: i64 = min(size, lasts[index] - at)
        if count > 0:
            value: bytes = bytes(source[at : at + count])
            changed: bytes | None = known.get(value)
            if changed is None:
                changed = known[value] = change(value.ljust(size, b"\0"))
            copy_bytes(target, at, changed, 0, min(count, len(changed)))


def add_to_psns(new: bytearray, starts: NDArray[np.int64], stops: NDArray[np.int64], amount: i64) -> None:
    data: WritableBytes = bytes_of(new)
    firsts: Longs = longs_of(starts)
    lasts: Longs = longs_of(stops)
    index: i64
    place: i64
    for index in range(len(starts)):
        at: i64 = firsts[index]
        count: i64 = min(3, lasts[index] - at)
        psn: i64 = amount
        for place in range(count):
            psn += data[at + place] << 16 - 8 * place
        for place in range(count):
            data[at + place] = psn >> 16 - 8 * place & 255


def headers_only(old: bytearray, spans: NDArray[np.int32], kept_sizes: NDArray[np.int32]) -> bytearray:
    """Return a copy that is all zeros, except for the first `kept_sizes[kind]` bytes of each header."""
    new = bytearray(len(old))
    source: Bytes = bytes_of(old)
    target: WritableBytes = bytes_of(new)
    table: Ints = ints_of(spans)
    sizes: Ints = ints_of(kept_sizes)
    index: i64
    for index in range(len(spans)):
        span: i64 = index * slot.SPAN_WIDTH
        start: i64 = table[span + slot.START]
        stop: i64 = table[span + slot.STOP]
        copy_bytes(target, start, source, start, min(stop - start, sizes[table[span + slot.KIND]]))
        if table[span + slot.KIND] == kind.TCP:
            _keep_tcp_options(source, target, start + 20, stop)
    return new


@cython.cfunc
def _keep_tcp_options(source: Bytes, target: WritableBytes, at: i64, stop: i64) -> cython.void:
    """Copy the options that tune TCP. Others hold addresses, cookies or signatures, and lose their values."""
    while at < stop and source[at]:
        option: i64 = source[at]
        size: i64 = 1
        if option != 1:
            if at + 2 > stop or source[at + 1] < 2:
                break
            size = source[at + 1]
        copy_bytes(target, at, source, at, min(size if option <= 5 or option == 8 else 2, stop - at))
        at += size


def spliced(
    chunk: bytearray,
    heads: NDArray[np.uint8],
    head_sizes: NDArray[np.int64],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    tail_sizes: NDArray[np.int64],
) -> tuple[bytearray, NDArray[np.int64]]:
    """Return the chunk followed by new frames, and the offsets at which those begin and end.

    Each new frame is a head, a range of the chunk, and a tail of zeros.
    """
    edges = np.cumsum(np.append(len(chunk), head_sizes + stops - starts + tail_sizes))
    grown = scratch_bytes(int(edges[-1]))
    source: Bytes = bytes_of(chunk)
    target: WritableBytes = bytes_of(grown)
    rows: Bytes = bytes_of(heads)
    width: i64 = heads.shape[1]
    sizes: Longs = longs_of(head_sizes)
    firsts: Longs = longs_of(starts)
    lasts: Longs = longs_of(stops)
    places: Longs = longs_of(edges)
    copy_bytes(target, 0, source, 0, len(chunk))
    index: i64
    at: i64
    for index in range(len(starts)):
        body: i64 = places[index] + sizes[index]
        copy_bytes(target, places[index], rows, index * width, sizes[index])
        copy_bytes(target, body, source, firsts[index], lasts[index] - firsts[index])
        for at in range(body + lasts[index] - firsts[index], places[index + 1]):
            target[at] = 0
    return grown, edges
