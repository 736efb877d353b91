from ibscope.analysis.tracking.records cimport *
from ibscope.analysis.tracking.events cimport emit
from ibscope.analysis.tracking.ib.episodes cimport forget
from ibscope.analysis.tracking.ib.messages cimport begin
from ibscope.analysis.tracking.ib.packet_rules cimport check_packet, violation
from ibscope.analysis.tracking.ib.psns cimport fewest_bytes, lacks_request, most_bytes, through_read, unwrapped
from ibscope.analysis.tracking.ib.runs cimport note_request, takes_receive
from ibscope.analysis.tracking.ib.windows cimport close_first, hole_with, is_new
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.decode.constants as slot
cimport ibscope.limits as limits
cimport ibscope.wire.numbers as n

cdef Flag track_request(Context c, Step step, Track track, i64 entry, i64 verb) noexcept nogil
