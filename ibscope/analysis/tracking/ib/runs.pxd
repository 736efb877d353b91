from ibscope.analysis.tracking.records cimport *
from ibscope.analysis.tracking.ib.episodes cimport begin_run, extend, note_trouble, turn_back
from ibscope.analysis.tracking.ib.psns cimport most_bytes, recent_packet
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.decode.constants as slot
cimport ibscope.wire.numbers as n

cdef void note_request(Context c, Step step, Track track, i64 psn, i64 kind, i64 flags) noexcept nogil
cdef void note_answer(Context c, Step step, i64 requester, i64 psn, i64 flags) noexcept nogil
cdef void note_nak(Context c, Step step, i64 requester, i64 psn, i64 syndrome) noexcept nogil
cdef Flag takes_receive(i64 opcode) noexcept nogil
