from ibscope.analysis.tracking.records cimport *
from ibscope.analysis.tracking.events cimport emit
from ibscope.analysis.tracking.ib.psns cimport recent_packet, unwrapped
from ibscope.analysis.tracking.ib.windows cimport hole_with
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.wire.numbers as n

cdef Flag is_copy(Context c, Step step, Track track, i64 verb) noexcept nogil
