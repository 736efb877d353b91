from ibscope.analysis.tracking.records cimport *
from ibscope.analysis.tracking.ib.psns cimport fewest_bytes
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.wire.numbers as n

cdef i64 begin_run(Context c, i64 requester, Step step, i64 kind, i64 psn) noexcept nogil
cdef void extend(Run run, Step step, i64 psn) noexcept nogil
cdef void turn_back(Context c, i64 requester, i64 psn) noexcept nogil
cdef void note_trouble(Context c, i64 requester, i64 psn) noexcept nogil
cdef void close(Context c, i64 requester, Flag is_last) noexcept nogil
cdef void forget(Context c, i64 requester) noexcept nogil
