"""Copies templates into frames and patches them, taking the cursors in the order of their times."""

import cython
import numpy as np
from numpy.typing import NDArray

if not cython.compiled:
    from ibscope.capture import constants as record
    from ibscope.native import Bytes, Flag, Longs, WritableBytes, be16, bytes_of, copy_bytes, i64, longs_of
    from ibscope.traffic.generate.bulk import constants
    from ibscope.traffic.generate.bulk.records import Cursor, Template, cursor_at, template_at
    from ibscope.traffic.generate.bulk.timing import advance, data_size, position
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets
    from ibscope.wire.checksums import checksum_of_sum, short_icrc, unchecked_vcrc, word_sum


def begin(cursors: NDArray[np.void], templates: NDArray[np.void], numbers: object) -> list[int]:
    """Moves each cursor to its first frame, and gives those that have one."""
    started = []
    for index in range(len(cursors)):
        if advance(cursor_at(bytes_of(cursors), index), bytes_of(templates), longs_of(numbers)):
            started.append(index)
    return started


def fill(
    data: bytearray,
    table: NDArray[np.int64],
    queue: NDArray[np.int64],
    cursors: NDArray[np.void],
    templates: NDArray[np.void],
    stock: bytearray,
    numbers: object,
) -> tuple[i64, i64]:
    """Fill a batch, and return the number of frames and of cursors left.

    `queue` is a heap of the cursors' indexes, ordered by the time of their next frame.
    """
    frames: WritableBytes = bytes_of(data)
    rows: Longs = longs_of(table)
    heap: Longs = longs_of(queue)
    sides: WritableBytes = bytes_of(cursors)
    forms: WritableBytes = bytes_of(templates)
    source: Bytes = bytes_of(stock)
    values: Longs = longs_of(numbers)
    waiting: i64 = len(queue)
    most: i64 = len(table)
    room: i64 = len(data) - constants.LARGEST_FRAME
    count: i64 = 0
    at: i64 = 0
    with cython.nogil:
        while waiting and count < most and at <= room:
            c: Cursor = cursor_at(sides, heap[0])
            size: i64 = _build(frames, at, c, forms, source, values)
            row: i64 = count * record.WIDTH
            rows[row + record.START], rows[row + record.TIME] = at, c.time
            rows[row + record.CAPTURED] = rows[row + record.LENGTH] = size
            rows[row + record.LINK], rows[row + record.INTERFACE] = c.link, c.sender
            rows[row + record.ERF] = -1
            rows[row + record.OPTIONS] = rows[row + record.OPTIONS_END] = 0
            count += 1
            at += size
            if not advance(c, forms, values):
                waiting -= 1
                heap[0] = heap[waiting]
            _sink(heap, waiting, sides)
    return count, waiting


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_before(sides: WritableBytes, one: i64, other: i64) -> Flag:
    lead: i64 = cursor_at(sides, other).time - cursor_at(sides, one).time
    return lead > 0 or (lead == 0 and one < other)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _sink(heap: Longs, size: i64, sides: WritableBytes) -> cython.void:
    """Move the heap's top down to its place."""
    sinking: i64 = heap[0]
    at: i64 = 0
    child: i64 = 1
    while child < size:
        child += child + 1 < size and _is_before(sides, heap[child + 1], heap[child])
        if _is_before(sides, sinking, heap[child]):
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = sinking


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _put(data: WritableBytes, at: i64, size: i64, value: i64) -> cython.void:
    """Write a big-endian number of `size` bytes."""
    byte: i64
    for byte in range(size):
        data[at + byte] = value >> 8 * (size - 1 - byte) & 255


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _build(
    data: WritableBytes, at: i64, c: Cursor, forms: WritableBytes, source: Bytes, values: Longs
) -> i64:
    """Write the cursor's frame at `at`, and return its size."""
    form: Template = template_at(
        forms, (c.responses if c.is_responder else c.requests) + c.operation + position(c)
    )
    payload: i64 = data_size(c) if (c.verb == n.VERB_READ) == (c.is_responder != 0) else 0
    pad: i64 = -payload & 3
    bth: i64 = at + c.bth
    body: i64 = at + form.size
    end: i64 = body + payload + pad
    copy_bytes(data, at, source, form.start, form.size)
    copy_bytes(data, body, source, c.payload, payload)
    _put(data, body + payload, pad, 0)

    data[bth + offsets.BTH_PADCNT] |= pad << 4
    data[bth + offsets.BTH_ACKREQ] = 0x80 if c.asks_ack and not c.is_responder else 0
    _put(data, bth + offsets.BTH_PSN, 3, c.first_psn + c.index)
    if form.verb == n.VERB_ATOMIC:
        if form.swaps:
            _put(data, body - 16, 8, c.atomics + 1)
            _put(data, body - 8, 8, c.atomics)
    elif form.target:
        _put(data, bth + form.target, 8, c.address + (c.message - 1) % c.memory_slots * c.slot_size)
        _put(data, bth + form.target + offsets.RETH_DMALEN, 4, c.size)
    elif form.answer:
        _put(
            data,
            bth + form.answer + offsets.AETH_MSN,
            3,
            c.message - (c.verb < n.VERB_READ and c.index < c.packets - 1),
        )
        if c.verb == n.VERB_ATOMIC:
            _put(data, body - 8, 8, c.atomics)
    if form.has_immediate:
        _put(data, body - 4, 4, c.message)
    _route(data, at, c, end + n.ICRC_SIZE)

    crc: i64
    if payload == c.mtu:
        crc = short_icrc(data, c.carrier, at + c.route, bth, body)
        effect: i64 = c.payload_crc
        crc = (
            values[effect + (crc & 255)]
            ^ values[effect + 256 + (crc >> 8 & 255)]
            ^ values[effect + 512 + (crc >> 16 & 255)]
            ^ values[effect + 768 + (crc >> 24)]
        )
    else:
        crc = short_icrc(data, c.carrier, at + c.route, bth, end)
    data[end], data[end + 1], data[end + 2], data[end + 3] = (
        crc & 255,
        crc >> 8 & 255,
        crc >> 16 & 255,
        crc >> 24,
    )
    if c.carrier <= n.IB_GLOBAL:
        crc = unchecked_vcrc(data, at, end + n.ICRC_SIZE)
        data[end + 4], data[end + 5] = crc & 255, crc >> 8
    return end + c.trailer - at


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _route(data: WritableBytes, at: i64, c: Cursor, end: i64) -> cython.void:
    """Set the lengths in the routing headers, and IPv4's ID and checksum. `end` is after the ICRC."""
    route: i64 = at + c.route
    if c.carrier <= n.IB_GLOBAL:
        _put(data, at + offsets.LRH_PKTLEN, 2, end - at >> 2)
    if c.carrier >= n.ROCE_V2_IPV4:
        _put(data, at + c.bth - 8 + offsets.UDP_LEN, 2, end - (at + c.bth - 8))
    if c.carrier == n.ROCE_V2_IPV4:
        c.identification += 1
        _put(data, route + offsets.IPV4_LEN, 2, end - route)
        _put(data, route + offsets.IPV4_ID, 2, c.identification)
        total: i64 = word_sum(data, route, route + 20) - be16(data, route + offsets.IPV4_CHKSUM)
        _put(data, route + offsets.IPV4_CHKSUM, 2, checksum_of_sum(total))
    elif c.carrier != n.IB_LOCAL:
        _put(data, route + offsets.GRH_PAYLEN, 2, end - route - n.GRH_SIZE)
