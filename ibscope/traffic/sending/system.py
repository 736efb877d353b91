"""The system calls of the sending loop, for when it runs interpreted. Compiled, pump.pxd has them."""

import ctypes
import errno
import socket
import time
from functools import cache

from ibscope.capture import constants as record
from ibscope.native import Bytes, Flag, Longs, i64


def clock_ns() -> i64:
    return time.monotonic_ns()


def sleep_ns(nanoseconds: i64) -> None:
    time.sleep(nanoseconds / 1e9)


def is_queue_full(error: i64) -> Flag:
    return error in (errno.EAGAIN, errno.ENOBUFS, errno.EINTR)


def send_rows(descriptor: i64, is_ip: Flag, data: Bytes, table: Longs, row: i64, count: i64) -> i64:
    """Send one frame, where the compiled version sends `count`. Return 1, or a negated errno."""
    start = table[row * record.WIDTH + record.START]
    frame = bytes(data[start : start + table[row * record.WIDTH + record.CAPTURED]])
    address = _destination(frame) if is_ip else None
    size = ctypes.c_size_t(len(frame))
    taken = _libc().sendto(descriptor, frame, size, socket.MSG_DONTWAIT, address, len(address or b""))
    return -ctypes.get_errno() if taken < 0 else 1


def _destination(packet: bytes) -> bytes:
    """Return a sockaddr_in or sockaddr_in6 for the packet's destination."""
    if packet[0] >> 4 == 6:
        return bytes(ctypes.c_ushort(socket.AF_INET6)) + bytes(6) + packet[24:40] + bytes(4)
    return bytes(ctypes.c_ushort(socket.AF_INET)) + bytes(2) + packet[16:20] + bytes(8)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
