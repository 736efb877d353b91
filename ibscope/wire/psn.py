"""Arithmetic on packet sequence numbers (PSNs), which have 24 bits and wrap.

Compiled modules get the same names, inlined, from psn.pxd.
"""

from ibscope.native import serial_distance

PSN_COUNT = 1 << 24
PSN_MASK = PSN_COUNT - 1
PSN_IN_FLIGHT = 1 << 16  # A connection is taken to have at most this many PSNs unacknowledged.


def psn_distance(later: int, earlier: int) -> int:
    """Return how far `later` is ahead of `earlier` the short way round; negative if it is behind."""
    return ((later - earlier + PSN_COUNT // 2) & PSN_MASK) - PSN_COUNT // 2


def unwrap_psn(psn: int, near: int) -> int:
    """Return the number closest to `near` whose low 24 bits are `psn`."""
    return near + psn_distance(psn, near)


def unwrap_sequence(number: int, near: int) -> int:
    """Unwrap a 32-bit number: a TCP sequence number, or a PSN that is shifted up to wrap like one."""
    return near + serial_distance(number, near, 32)
