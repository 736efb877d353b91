"""The checksums of the hot loops: InfiniBand's ICRC and VCRC, and the Internet checksum.

Both CRCs go on the wire least significant byte first.
"""

from array import array
from collections.abc import Sequence

import cython
from fastcrc import crc32

if not cython.compiled:
    from ibscope.native import Bytes, Longs, be16, bytes_of, i64, le32, longs_of, view_of
    from ibscope.wire import numbers as n

_crc32 = cython.declare(object, crc32.iso_hdlc)
_SHORT = cython.declare(i64, 300)  # bytes; for more, calling the library pays
_ONES = cython.declare(i64, 0xFFFFFFFF)
_AFTER_MASKED_LRH = cython.declare(i64, _crc32(b"\xff" * n.LRH_SIZE) ^ 0xFFFFFFFF)


def _tables(polynomial: int) -> Sequence[int]:
    """Build CRC tables. Table k holds each byte's effect k bytes later, so a loop can take four at a time."""
    tables = array("q")
    for value in range(256):
        for _ in range(8):
            value = value >> 1 ^ (polynomial if value & 1 else 0)
        tables.append(value)
    for entry in range(3 * 256):
        tables.append(tables[entry] >> 8 ^ tables[tables[entry] & 0xFF])
    return tables


_ICRC_TABLES, _VCRC_TABLES = _tables(0xEDB88320), _tables(0xD008)  # both polynomials reflected
_ICRC_ROWS = cython.declare(Longs, longs_of(_ICRC_TABLES))
_VCRC_ROWS = cython.declare(Longs, longs_of(_VCRC_TABLES))


def icrc(packet: bytes | bytearray, carrier: i64, start: i64, bth: i64, end: i64) -> int:
    """Return the invariant CRC of packet[start:end], which opens with the LRH, GRH or IP header."""
    if not (0 <= start <= bth - _shortest_route(carrier) and bth + n.BTH_SIZE <= end <= len(packet)):
        raise ValueError("the ICRC needs whole routing and transport headers")
    if cython.compiled and end - bth < _SHORT:
        return short_icrc(bytes_of(packet), carrier, start, bth, end)
    return long_icrc(bytes_of(packet), carrier, start, bth, end)


def long_icrc(data: Bytes, carrier: i64, start: i64, bth: i64, end: i64) -> i64:
    """Compute `icrc` without checking the range, leaving the payload to the CRC library."""
    headers: i64 = short_icrc(data, carrier, start, bth, bth + n.BTH_SIZE)
    crc: i64 = _crc32(view_of(data, bth + n.BTH_SIZE, end), headers)
    return crc


def short_icrc(data: Bytes, carrier: i64, start: i64, bth: i64, end: i64) -> i64:
    """Compute `icrc` by table without checking the range. It is quicker for a few words and needs no GIL."""
    table: Longs = _ICRC_ROWS
    crc: i64 = _ONES if carrier == n.IB_LOCAL else _AFTER_MASKED_LRH
    at: i64 = start
    while at + 4 <= end:
        crc ^= le32(data, at) | _variant_bits(carrier, at - start, at - bth)
        crc = (
            table[768 + (crc & 255)]
            ^ table[512 + (crc >> 8 & 255)]
            ^ table[256 + (crc >> 16 & 255)]
            ^ table[crc >> 24]
        )
        at += 4
    while at < end:
        crc = crc >> 8 ^ table[crc & 255 ^ data[at]]
        at += 1
    return crc ^ _ONES


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _variant_bits(carrier: i64, in_route: i64, in_bth: i64) -> i64:
    """Return the bits of the word at this offset that the ICRC takes as ones, low byte first."""
    if in_bth >= 0:
        return 0xFF if in_bth == 4 else 0  # FECN, BECN
    if carrier == n.IB_LOCAL:
        return 0xF0 if in_route == 0 else 0  # only the virtual lane: the rest of a local LRH is covered
    if in_bth == -4 and carrier >= n.ROCE_V2_IPV4:
        return _ONES ^ 0xFFFF  # UDP checksum
    if carrier == n.ROCE_V2_IPV4:
        return 0xFF00 if in_route == 0 else _ONES ^ 0xFF00 if in_route == 8 else 0  # TOS; TTL, checksum
    return _ONES ^ 0xF0 if in_route == 0 else _ONES ^ 0xFFFFFF if in_route == 4 else 0  # class, flow; hops


@cython.cfunc
def _shortest_route(carrier: i64) -> i64:
    if carrier == n.IB_LOCAL:
        return n.LRH_SIZE
    return 28 if carrier == n.ROCE_V2_IPV4 else n.GRH_SIZE


def vcrc(packet: bytes | bytearray, start: i64, end: i64) -> i64:
    """Return the variant CRC of packet[start:end], from the LRH through the ICRC, or of a link packet."""
    if not 0 <= start <= end <= len(packet):
        raise ValueError("the VCRC's range lies outside the packet")
    return unchecked_vcrc(bytes_of(packet), start, end)


def unchecked_vcrc(data: Bytes, start: i64, end: i64) -> i64:
    table: Longs = _VCRC_ROWS
    crc: i64 = 0xFFFF
    while start + 4 <= end:
        crc = (
            table[768 + (crc & 0xFF ^ data[start])]
            ^ table[512 + (crc >> 8 ^ data[start + 1])]
            ^ table[256 + data[start + 2]]
            ^ table[data[start + 3]]
        )
        start += 4
    while start < end:
        crc = crc >> 8 ^ table[crc & 0xFF ^ data[start]]
        start += 1
    return crc ^ 0xFFFF


def word_sum(data: Bytes, start: i64, stop: i64) -> i64:
    """Add up the big-endian 16-bit words of a range. An odd last byte is the high half of a word."""
    total: i64 = 0
    word: i64
    for word in range((stop - start) >> 1):
        total += be16(data, start + 2 * word)
    return total + (data[stop - 1] << 8 if (stop - start) & 1 else 0)


def checksum_of_sum(total: i64) -> i64:
    """Return the Internet checksum of words that add up to `total`."""
    return (0xFFFF - total % 0xFFFF) % 0xFFFF


def adjusted_checksum(checksum: i64, growth: i64) -> i64:
    """Update an Internet checksum after its words grew by `growth` (RFC 1624). It is never 0, or "none"."""
    return (checksum + 0xFFFF - growth % 0xFFFF) % 0xFFFF or 0xFFFF
