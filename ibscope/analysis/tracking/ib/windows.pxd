from ibscope.analysis.tracking.records cimport *
cimport ibscope.limits as limits

cdef Flag is_new(WritableBytes holes, Window window, i64 value, i64 frame) noexcept nogil
cdef Flag skip_to(WritableBytes holes, Window window, i64 value, i64 frame) noexcept nogil
cdef i64 hole_with(WritableBytes holes, Window window, i64 value) noexcept nogil
cdef Flag close_first(WritableBytes holes, Window window, i64 stop) noexcept nogil
