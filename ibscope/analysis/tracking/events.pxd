from ibscope.analysis.tracking.records cimport *

cdef Event emit(WritableBytes events, i64 kind, i64 direction, i64 psn, i64 frame) noexcept nogil
