from ibscope.analysis.tracking.records cimport *
from ibscope.analysis.tracking.ib.packet_rules cimport check_packet, violation
from ibscope.analysis.tracking.ib.episodes cimport answered, start
from ibscope.analysis.tracking.events cimport emit
from ibscope.analysis.tracking.ib.messages cimport finish_first
from ibscope.analysis.tracking.ib.windows cimport close_first, hole_with, is_new, skip_to
from ibscope.analysis.tracking.ib.psns cimport is_between_requests, is_selective, lacks_request, packet_frame, recent_packet, through_read, unwrapped
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.decode.constants as slot
cimport ibscope.wire.numbers as n

cdef Flag response(Context c, Step step, Track track, i64 entry, i64 verb) noexcept nogil
cdef Flag responses_missed(Context c, i64 direction, Track requester) noexcept nogil
