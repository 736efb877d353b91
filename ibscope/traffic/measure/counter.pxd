from libc.string cimport memcmp

from ibscope.native cimport *
cimport ibscope.traffic.measure.constants as c
cimport ibscope.wire.numbers as n
cimport ibscope.wire.offsets as offsets

cdef inline Flag same_bytes(Bytes data, i64 at, Bytes other, i64 other_at, i64 size) noexcept nogil:
    return memcmp(data + at, other + other_at, size) == 0
