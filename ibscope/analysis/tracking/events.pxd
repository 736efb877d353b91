from ibscope.analysis.tracking.records cimport *
from ibscope.wire.psn cimport PSN_MASK

cdef Event emit(WritableBytes events, i64 kind, i64 direction, i64 psn, i64 frame) noexcept nogil
