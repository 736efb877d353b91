"""Which PSNs of a sequence were seen: all up to the highest, but for a list of holes.

All windows share one table of holes. Its row 0 keeps the free list in `next` and the rows used in `stop`.
"""

from ibscope import limits
from ibscope.analysis.tracking.records import Hole, Window, hole_at
from ibscope.native import Flag, WritableBytes, i64


def is_new(holes: WritableBytes, window: Window, value: i64, frame: i64) -> Flag:
    """Notes a PSN, and says whether it is seen for the first time. Takes at most one more row of `holes`."""
    if not window.highest:
        window.lowest = window.highest = value
    elif value > window.highest:
        _insert(holes, window, window.last_hole, window.highest + 1, value, frame)
        window.highest = value
    elif value < window.lowest:
        _insert(holes, window, 0, value + 1, window.lowest, 0)
        window.lowest = value
    else:
        return _fill(holes, window, value)
    return True


def skip_to(holes: WritableBytes, window: Window, value: i64, frame: i64) -> Flag:
    """PSNs up to `value` were sent, though none above the highest was seen."""
    _insert(holes, window, window.last_hole, window.highest + 1, value + 1, frame)
    window.highest = value
    return True


def hole_with(holes: WritableBytes, window: Window, value: i64) -> i64:
    """The row of the hole that holds this PSN, or 0."""
    index: i64 = window.first_hole
    while index and hole_at(holes, index).stop <= value:
        index = hole_at(holes, index).next
    return index if index and hole_at(holes, index).start <= value else 0


def close_first(holes: WritableBytes, window: Window, stop: i64) -> Flag:
    """Gives up the first hole's PSNs below `stop`."""
    hole: Hole = hole_at(holes, window.first_hole)
    hole.start = stop
    return hole.stop <= stop and _remove(holes, window, 0, window.first_hole)


def _fill(holes: WritableBytes, window: Window, value: i64) -> Flag:
    before: i64 = 0
    index: i64 = window.first_hole
    while index and hole_at(holes, index).stop <= value:
        before, index = index, hole_at(holes, index).next
    hole: Hole = hole_at(holes, index)
    if not index or value < hole.start:
        return False
    stop: i64 = hole.stop
    if hole.start + 1 == stop:
        _remove(holes, window, before, index)
    elif value == hole.start:
        hole.start += 1
    else:
        hole.stop = value
        _insert(holes, window, index, value + 1, stop, hole.frame)
    return True


def _insert(holes: WritableBytes, window: Window, before: i64, start: i64, stop: i64, frame: i64) -> Flag:
    if start >= stop:
        return False
    pool: Hole = hole_at(holes, 0)
    index: i64 = pool.next
    if index:
        pool.next = hole_at(holes, index).next
    else:
        pool.stop += 1
        index = pool.stop
    hole: Hole = hole_at(holes, index)
    hole.start, hole.stop, hole.frame = start, stop, frame
    if before:
        hole.next = hole_at(holes, before).next
        hole_at(holes, before).next = index
    else:
        hole.next = window.first_hole
        window.first_hole = index
    if not hole.next:
        window.last_hole = index
    window.holes += 1
    if window.holes > limits.PSN_HOLES:
        window.forgotten = hole_at(holes, window.first_hole).stop
        _remove(holes, window, 0, window.first_hole)
    return True


def _remove(holes: WritableBytes, window: Window, before: i64, index: i64) -> Flag:
    hole: Hole = hole_at(holes, index)
    if before:
        hole_at(holes, before).next = hole.next
    else:
        window.first_hole = hole.next
    if not hole.next:
        window.last_hole = before
    hole.next = hole_at(holes, 0).next
    hole_at(holes, 0).next = index
    window.holes -= 1
    return True
