"""Recognising IPoIB in a SEND's payload, which nothing in the transport headers announces."""

from ibscope.native import Bytes, Flag, be16, i64
from ibscope.wire import numbers as n


def has_ipoib_header(data: Bytes, at: i64) -> Flag:
    """Return whether the four bytes at `at` could be IPoIB's header."""
    is_known: Flag = be16(data, at) in (n.ETHERTYPE_IPV4, n.ETHERTYPE_IPV6, n.ETHERTYPE_ARP, n.ETHERTYPE_RARP)
    return is_known and be16(data, at + 2) == 0


def opens_ipoib(data: Bytes, at: i64, captured: i64, length: i64) -> Flag:
    """Return whether the `captured` bytes at `at` begin an IPoIB packet of `length` bytes (0 if unknown).

    An ethertype alone is too common in application data, so the packet after it must make sense too.
    """
    if captured < 12 or not has_ipoib_header(data, at):
        return False
    ethertype: i64 = be16(data, at)
    inner: i64 = at + 4
    claimed: i64
    if ethertype == n.ETHERTYPE_ARP or ethertype == n.ETHERTYPE_RARP:
        return be16(data, inner) == n.ARP_INFINIBAND and data[inner + 4] == 20
    if ethertype == n.ETHERTYPE_IPV4 and data[inner] >> 4 == 4 and data[inner] & 15 >= 5:
        claimed = be16(data, inner + 2)
    elif ethertype == n.ETHERTYPE_IPV6 and data[inner] >> 4 == 6:
        claimed = 40 + be16(data, inner + 4)
    else:
        return False
    return 4 + claimed == length if length else 4 + claimed >= captured
