"""Finds the frames in a row that are for one QP, so that they can be handled together."""

from __future__ import annotations

import cython

if not cython.compiled:
    from ibscope.native import Bytes, Flag, i64
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets


def end_of_run(frames: list[bytes], first: i64, ip: i64, source: i64, size: i64, bth: i64) -> i64:
    """Return the index of the first frame that differs from `frames[first]` in tag, type, source or QP.

    `frames[first]` must have a whole BTH.
    """
    model: bytes = frames[first]
    index: i64
    for index in range(first + 1, len(frames)):
        frame: bytes = frames[index]
        if len(frame) < bth + n.BTH_SIZE or not (
            _agree(frame, model, offsets.ETHERNET_TYPE, ip)
            and _agree(frame, model, source, source + size)
            and _agree(frame, model, bth + offsets.BTH_DESTQP, bth + offsets.BTH_ACKREQ)
        ):
            return index
    return len(frames)


@cython.cfunc
@cython.exceptval(check=False)
def _agree(one: Bytes, other: Bytes, start: i64, stop: i64) -> Flag:
    while start < stop and one[start] == other[start]:
        start += 1
    return start == stop
