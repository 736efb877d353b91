"""MPA's CRC32C for the hot loops, for when they run interpreted.

Compiled modules get the same names from crc32c.pxd, which uses the processor's instruction where it can.
"""

from fastcrc import crc32

from ibscope.native import Bytes, Flag, i64, view_of


def crc32c_needs_gil() -> Flag:
    return True


def crc32c(data: Bytes, start: i64, stop: i64) -> i64:
    return crc32.iscsi(view_of(data, start, stop))
