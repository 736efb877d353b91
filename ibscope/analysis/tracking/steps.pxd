from ibscope.analysis.tracking.records cimport *
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.capture.constants as record
cimport ibscope.decode.constants as slot
cimport ibscope.wire.numbers as n
cimport ibscope.wire.offsets as offsets

cdef i64 inner_length(Longs records, Ints facts, i64 row) noexcept nogil
cdef i64 network_of(Ints facts, i64 fact) noexcept nogil
cdef void describe(Step step, Bytes data, Ints facts, i64 fact, Ints opcodes, i64 captured) noexcept nogil
