from ibscope.analysis.tracking.records cimport *
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.decode.constants as slot
cimport ibscope.limits as limits
cimport ibscope.wire.numbers as n

cdef i64 unwrapped(Window window, i64 psn) noexcept nogil
cdef Recent recent_packet(Context c, i64 direction, i64 role, i64 psn) noexcept nogil
cdef Flag through_read(Track track, Window window, i64 value) noexcept nogil
cdef Flag is_between_requests(Context c, Track requester, i64 value) noexcept nogil
cdef i64 fewest_bytes(Track track) noexcept nogil
cdef Flag lacks_request(Context c, Track requester, Window window, i64 value) noexcept nogil
cdef i64 most_bytes(Track track) noexcept nogil
