"""Which packet a side sends next, and when, provided that nothing goes wrong and no window closes."""

import cython
import numpy as np
from numpy.typing import NDArray

if not cython.compiled:
    from ibscope.native import Flag, Longs, WritableBytes, bytes_of, i64, longs_of
    from ibscope.traffic.generate.bulk import constants
    from ibscope.traffic.generate.bulk.draws import drawn_size
    from ibscope.traffic.generate.bulk.records import Cursor, cursor_at, template_at
    from ibscope.wire import numbers as n


def last_time(cursor: NDArray[np.void], templates: NDArray[np.void], numbers: object) -> i64:
    """Run a table's only cursor to its end, and return when its last frame passes the capture point."""
    c: Cursor = cursor_at(bytes_of(cursor), 0)
    rows: WritableBytes = bytes_of(templates)
    stock: Longs = longs_of(numbers)
    time: i64 = 0
    while advance(c, rows, stock):
        time = c.time
    return time


def advance(c: Cursor, templates: WritableBytes, numbers: Longs) -> Flag:
    """Move the cursor to its next frame. Return False if there is none."""
    while True:
        if c.index + 1 < c.packets and c.verb != n.VERB_READ:
            c.index += 1
        elif c.index + 1 < c.packets and c.is_responder:
            headers: i64 = template_at(templates, c.responses + c.operation + position(c)).size
            c.read_bytes += headers + c.mtu + c.trailer
            c.index += 1
            c.time = c.request_time + c.read_bytes * c.byte_ps // 1000 + c.lag
            return True
        elif c.message < c.count:
            _begin(c, templates, numbers)
        else:
            return False
        _depart(c, templates)
        if c.asks_ack or not c.is_responder:
            return True


def position(c: Cursor) -> i64:
    if c.index == c.packets - 1:
        return constants.LAST if c.index else constants.ONLY
    return constants.MIDDLE if c.index else constants.FIRST


def data_size(c: Cursor) -> i64:
    return min(c.size - c.index * c.mtu, c.mtu)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _begin(c: Cursor, templates: WritableBytes, numbers: Longs) -> cython.void:
    """Start the cursor's next message."""
    c.first_psn += c.packets
    c.atomics += c.verb == n.VERB_ATOMIC
    c.operation = constants.POSITIONS * (c.message % c.operations) if c.operations > 1 else 0
    c.verb = template_at(templates, c.requests + c.operation + constants.ONLY).verb
    c.size = 0 if c.verb == n.VERB_ATOMIC else drawn_size(numbers, c.sizes, c.salt, c.message)
    c.packets = (c.size + c.mtu - 1) // c.mtu if c.size > c.mtu else 1
    c.index = c.read_bytes = 0
    due: i64 = c.start + (c.message // c.burst * c.interval if c.interval else 0)
    c.free_ps = max(c.free_ps, 1000 * due)
    c.message += 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _depart(c: Cursor, templates: WritableBytes) -> cython.void:
    """Work out when the current request leaves, and whether it asks for an ACK."""
    cost: i64 = template_at(templates, c.requests + c.operation + position(c)).size + c.trailer
    if c.verb == n.VERB_READ:
        framing: i64 = c.packets * (c.bth + n.BTH_SIZE + c.trailer) + 4 * min(c.packets, 2)
        cost = max(cost, framing + (c.size + 3 & ~3))
    else:
        cost += data_size(c) + 3 & ~3
    c.request_time = c.free_ps // 1000
    c.time = c.request_time + c.lag
    c.free_ps += cost * c.byte_ps
    is_signalled: Flag = c.index == c.packets - 1 and (
        c.ack_every == 1
        or c.message % c.ack_every == 0
        or c.message == c.count
        or (c.interval > 0 and c.message % c.burst == 0)
    )
    c.asks_ack = c.is_reliable != 0 and (
        is_signalled or c.verb >= n.VERB_READ or (c.first_psn + c.index + 1) % c.ack_stride == 0
    )
