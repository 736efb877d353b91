"""The types and byte readers of the hot loops, for when they run interpreted.

Compiled, each name comes from native.pxd instead and the array types are C pointers. So a hot loop
only ever indexes them, checks every index itself, and keeps the owning object alive and unresized.
"""

from typing import Any, TypeAlias

u16: TypeAlias = int
i32: TypeAlias = int
u32: TypeAlias = int
i64: TypeAlias = int
u64: TypeAlias = int
Flag: TypeAlias = bool
Bytes: TypeAlias = bytes | bytearray | memoryview
WritableBytes: TypeAlias = bytearray | memoryview
Ints: TypeAlias = memoryview
Longs: TypeAlias = memoryview
Words: TypeAlias = memoryview


def bytes_of(buffer: Any) -> WritableBytes:
    return buffer if isinstance(buffer, bytearray) else _flat(buffer)


def ints_of(array: Any) -> Ints:
    return _flat(array)


def longs_of(array: Any) -> Longs:
    return _flat(array)


def words_of(array: Any) -> Words:
    return _flat(array)


def scratch_bytes(size: int) -> bytearray:
    """Returns a buffer to write into. The compiled form saves time by leaving its content undefined."""
    return bytearray(size)


def copy_bytes(target: WritableBytes, at: i64, source: Bytes, start: i64, size: i64) -> None:
    target[at : at + size] = source[start : start + size]


def copy_pair(values: Ints, to: i64, source: i64, first: i64, second: i64) -> None:
    """Copies two neighbours with `first` and `second` added. They must not be negative, before or after."""
    values[to], values[to + 1] = values[source] + first, values[source + 1] + second


def view_of(data: Bytes, start: i64, stop: i64) -> memoryview:
    """Returns a view of some bytes. The compiled form does not keep them alive, so never store the view."""
    return memoryview(data)[start:stop]


def joined_bytes(data: Bytes, start: i64, size: i64, other_start: i64, other_size: i64) -> bytes:
    return bytes(data[start : start + size]) + bytes(data[other_start : other_start + other_size])


def prefetch(data: Bytes, at: i64) -> None:
    """Starts to fetch bytes that will be needed soon, when compiled. Any offset is safe."""


def _flat(buffer: Any) -> memoryview:
    # Indexing a memoryview gives Python integers; NumPy's own scalars would wrap.
    return memoryview(buffer.reshape(-1) if hasattr(buffer, "reshape") else buffer)


def be16(data: Bytes, at: i64) -> i64:
    return data[at] << 8 | data[at + 1]


def be24(data: Bytes, at: i64) -> i64:
    return data[at] << 16 | data[at + 1] << 8 | data[at + 2]


def be32(data: Bytes, at: i64) -> i64:
    return data[at] << 24 | data[at + 1] << 16 | data[at + 2] << 8 | data[at + 3]


def be64(data: Bytes, at: i64) -> u64:
    return be32(data, at) << 32 | be32(data, at + 4)


def le16(data: Bytes, at: i64) -> i64:
    return data[at] | data[at + 1] << 8


def le32(data: Bytes, at: i64) -> i64:
    return le16(data, at) | le16(data, at + 2) << 16


def serial_distance(later: i64, earlier: i64, bits: i64) -> i64:
    """Returns the signed distance between two sequence numbers that wrap at 2**bits."""
    half = 1 << (bits - 1)
    return ((later - earlier + half) & (2 * half - 1)) - half
