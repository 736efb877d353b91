from ibscope.native cimport *
cimport ibscope.decode.kinds as kind
cimport ibscope.decode.constants as slot
cimport ibscope.limits as limits
cimport ibscope.wire.numbers as n

cdef Flag feed_aligned(object run, i64 position, i64 row, i64 start, i64 length, object output) except -1
