"""Two C functions of the hot loops, for when those run interpreted. Compiled, their .pxd files have them."""

import os

from ibscope.native import Bytes, Flag, WritableBytes, i64


def read_frame(descriptor: i64, room: WritableBytes, size: i64) -> i64:
    """Read a frame from a socket that does not block. Return its size, or -1 if none is waiting."""
    try:
        return os.readv(descriptor, [memoryview(room)[:size]])
    except OSError:
        return -1


def same_bytes(data: Bytes, at: i64, other: Bytes, other_at: i64, size: i64) -> Flag:
    return data[at : at + size] == other[other_at : other_at + size]
