# The C side of psn.py, which is not compiled itself.
from ibscope.native cimport i64, serial_distance

cdef enum:
    PSN_COUNT = 1 << 24
    PSN_MASK = PSN_COUNT - 1
    PSN_IN_FLIGHT = 1 << 16

cdef inline i64 psn_distance(i64 later, i64 earlier) noexcept nogil:
    return serial_distance(later, earlier, 24)

cdef inline i64 unwrap_psn(i64 psn, i64 near) noexcept nogil:
    return near + psn_distance(psn, near)

cdef inline i64 unwrap_sequence(i64 number, i64 near) noexcept nogil:
    return near + serial_distance(number, near, 32)
