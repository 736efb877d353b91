from ibscope.native cimport *
from ibscope.wire.crc32c cimport crc32c
cimport ibscope.decode.kinds as kind
cimport ibscope.decode.constants as slot
cimport ibscope.limits as limits
cimport ibscope.wire.numbers as n

cdef Flag feed_aligned(object run, i64 position, i64 row, object output) noexcept nogil
cdef Flag feed_next(object run, i64 position, i64 row, object output) except -1
cdef i64 held_by(object run) except -1
