from ibscope.analysis.tracking.records cimport *
from ibscope.analysis.tracking.events cimport emit
cimport ibscope.analysis.tracking.constants as state

cdef Flag sample(Rate rate, Track track) noexcept nogil
cdef Flag notified(WritableBytes events, Rate rate, Track track, i64 direction, Step step) noexcept nogil
cdef Flag judge(WritableBytes events, Rate rate, i64 direction) noexcept nogil
