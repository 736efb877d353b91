from ibscope.analysis.tracking.records cimport *
from ibscope.analysis.tracking.events cimport emit
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.decode.constants as slot
cimport ibscope.wire.numbers as n

cdef Flag check_packet(WritableBytes events, Ints opcodes, Step step, Track track, i64 previous) noexcept nogil
cdef Flag violation(WritableBytes events, Step step, i64 rule, i64 found, i64 expected) noexcept nogil
