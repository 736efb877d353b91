from ibscope.analysis.tracking.records cimport *
from ibscope.analysis.tracking.ib.episodes cimport close
from ibscope.analysis.tracking.ib.copies cimport is_copy
from ibscope.analysis.tracking.events cimport emit
from ibscope.analysis.tracking.ib.middles cimport track_middle
from ibscope.analysis.tracking.ib.other_fabrics cimport count_loosely, note_whole_psn, widen_psn
from ibscope.analysis.tracking.ib.cnp_response cimport judge, notified, sample
from ibscope.analysis.tracking.ib.requests cimport track_request
from ibscope.analysis.tracking.ib.responses cimport note_idle_ack, report_missed_responses, track_response
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.decode.constants as slot
cimport ibscope.wire.numbers as n
