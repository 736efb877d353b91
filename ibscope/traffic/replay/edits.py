"""The hot loops that copy frames and advance their counters."""

import cython
import numpy as np
from numpy.typing import NDArray

if not cython.compiled:
    from ibscope.native import (
        Bytes,
        Longs,
        WritableBytes,
        be16,
        be24,
        bytes_of,
        copy_bytes,
        i64,
        longs_of,
    )
    from ibscope.traffic.replay import constants
    from ibscope.wire.checksums import adjusted_checksum

_POLYNOMIAL = cython.declare(i64, 0xEDB88320)  # CRC-32, reflected: bit 31 is x to the power 0


def copy_pieces(
    target: bytearray,
    places: NDArray[np.int64],
    source: bytearray,
    starts: NDArray[np.int64],
    sizes: NDArray[np.int64],
) -> None:
    places, starts, sizes = (np.ascontiguousarray(each, np.int64) for each in (places, starts, sizes))
    count: i64 = len(sizes)
    if not count:
        return
    if min(places.min(), starts.min(), sizes.min()) < 0 or (
        (places + sizes).max() > len(target) or (starts + sizes).max() > len(source)
    ):
        raise ValueError("a piece lies outside its buffer")
    written: WritableBytes = bytes_of(target)
    read: Bytes = bytes_of(source)
    place: Longs = longs_of(places)
    start: Longs = longs_of(starts)
    size: Longs = longs_of(sizes)
    index: i64
    with cython.nogil:
        for index in range(count):
            copy_bytes(written, place[index], read, start[index], size[index])


@cython.final
@cython.cclass
class Advancer:
    """Advances the PSNs and MSNs in frames, and updates their checksums without reading the payload.

    A CRC is linear, so the ICRC changes by the CRC of the change. A wrong ICRC stays wrong by the same bits.
    """

    owner: NDArray[np.int64]
    powers: Longs  # entry k is x to the power 8k: what k more bytes do to a CRC
    known: i64

    def __init__(self) -> None:
        self.owner = np.empty(constants.FARTHEST_ICRC, np.int64)
        self.powers = longs_of(self.owner)
        self.powers[0] = 1
        self.powers[0] <<= 31
        self.known = 1

    def advance(self, frames: bytearray, counters: NDArray[np.int64], loop: i64) -> None:
        """Add to each counter its stride, multiplied by the sum of `loop` and its COPY column."""
        data: WritableBytes = bytes_of(frames)
        table: Longs = longs_of(counters)
        size: i64 = len(frames)
        count: i64 = len(counters)
        index: i64
        with cython.nogil:
            for index in range(count):
                entry: i64 = index * constants.WIDTH
                at: i64 = table[entry + constants.AT]
                icrc: i64 = table[entry + constants.ICRC]
                checksum: i64 = table[entry + constants.CHECKSUM]
                if not (0 <= checksum < at <= size - 3 and icrc <= size - 4):
                    continue
                old: i64 = be24(data, at)
                loops: i64 = loop + table[entry + constants.COPY] & constants.COUNTER_MASK
                new: i64 = old + loops * table[entry + constants.STRIDE] & constants.COUNTER_MASK
                change: i64 = _swapped(old ^ new)
                _flip(data, at, change, 3, checksum)
                if 0 < icrc - at < constants.FARTHEST_ICRC:
                    _flip(data, icrc, _product(change, self._power(icrc - at)), 4, checksum)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _power(self, distance: i64) -> i64:
        while self.known <= distance:
            power: i64 = self.powers[self.known - 1]
            _: i64
            for _ in range(8):
                power = _times_x(power)
            self.powers[self.known] = power
            self.known += 1
        return self.powers[distance]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _swapped(value: i64) -> i64:
    return value >> 16 | value & 0xFF00 | (value & 0xFF) << 16


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _times_x(value: i64) -> i64:
    return value >> 1 ^ _POLYNOMIAL & -(value & 1)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _product(one: i64, other: i64) -> i64:
    product: i64 = 0
    bit: i64
    for bit in range(31, -1, -1):
        product ^= other & -(one >> bit & 1)
        other = _times_x(other)
    return product


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _flip(data: WritableBytes, at: i64, bits: i64, size: i64, checksum: i64) -> cython.void:
    """XOR `bits` into the data, low byte first, and update the Internet checksum at `checksum`, if any."""
    growth: i64 = 0
    place: i64
    for place in range(at, at + size):
        old: i64 = data[place]
        new: i64 = old ^ bits & 0xFF
        data[place] = new
        growth += (new - old) * (1 if place - checksum & 1 else 256)
        bits >>= 8
    if checksum:
        total: i64 = adjusted_checksum(be16(data, checksum), growth)
        data[checksum] = total >> 8
        data[checksum + 1] = total & 0xFF
