from ibscope.analysis.tracking.records cimport *
from ibscope.analysis.tracking.ib.episodes cimport close
from ibscope.analysis.tracking.events cimport emit
from ibscope.analysis.tracking.ib.psns cimport unwrapped
from ibscope.analysis.tracking.ib.windows cimport is_new
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.decode.constants as slot
cimport ibscope.wire.numbers as n

cdef i64 amend(Direction key, Step step, Bytes data, Ints facts, i64 fact, i64 verb) noexcept nogil
cdef i64 naming_opcode(Step step) noexcept nogil
cdef Flag note_whole_psn(Context c, Step step, Track track) noexcept nogil
cdef Flag widen_psn(Context c, Event event) noexcept nogil
cdef Flag count_loosely(Context c, Step step, Track track) noexcept nogil
