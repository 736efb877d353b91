from ibscope.analysis.tracking.records cimport *
from ibscope.analysis.tracking.events cimport emit
cimport ibscope.analysis.tracking.constants as state

cdef Flag start(WritableBytes events, Episode episode, i64 direction, i64 cause, i64 psn, i64 time) noexcept nogil
cdef Flag went_back(Episode episode, Step step, i64 highest) noexcept nogil
cdef Flag timed_out_amid_rnr(WritableBytes events, Episode episode, Step step) noexcept nogil
cdef Flag answered(Episode episode, Step step, Track track, i64 value) noexcept nogil
cdef Flag conclude(WritableBytes events, Episode episode, i64 direction, Flag moved_on, i64 time) noexcept nogil
