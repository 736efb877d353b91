from ibscope.analysis.tracking.records cimport *
from ibscope.analysis.tracking.events cimport emit
from ibscope.analysis.tracking.ib.messages cimport finish_first
from ibscope.analysis.tracking.ib.packet_rules cimport check_packet, violation
from ibscope.analysis.tracking.ib.psns cimport lacks_request, recent_packet, through_read, unwrapped
from ibscope.analysis.tracking.ib.runs cimport note_answer, note_nak
from ibscope.analysis.tracking.ib.windows cimport close_first, hole_with, is_new, skip_to
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.decode.constants as slot
cimport ibscope.wire.numbers as n

cdef Flag track_response(Context c, Step step, Track track, i64 entry, i64 verb) noexcept nogil
cdef void note_idle_ack(Step step, Track track) noexcept nogil
cdef void report_missed_responses(Context c, i64 direction, Track requester) noexcept nogil
