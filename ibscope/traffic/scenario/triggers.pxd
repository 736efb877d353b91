from ibscope.native cimport *
from ibscope.wire.psn cimport PSN_MASK

cpdef Flag overlaps(ranges, i64 low, i64 high) except -1

cdef class Trigger:
    cdef readonly object fault
    cdef object _index, _hits, _probability, _draw
    cdef tuple _packets, _psns, _messages
    cdef dict _repeats_left
    cdef i64 _every, _at, _until, _seen
    cdef Flag _is_selective

    cdef Flag fires_for_frame(self, i64 sequence, i64 message, Flag is_repeat, i64 now) except -1
    cdef Flag _chooses(self, i64 packet, i64 packets, i64 psn, i64 psns, i64 message, i64 ordinal) except -1
    cdef Flag _happens(self, i64 now) except -1
