from ibscope.analysis.tracking.records cimport *

cdef Message begin(WritableBytes messages, Track track, Step step, i64 value, i64 most) noexcept nogil
cdef Flag finish_first(WritableBytes messages, Track track) noexcept nogil
