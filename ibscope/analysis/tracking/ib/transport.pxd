from ibscope.analysis.tracking.records cimport *
from ibscope.analysis.tracking.ib.episodes cimport conclude
from ibscope.analysis.tracking.events cimport emit
from ibscope.analysis.tracking.ib.other_fabrics cimport count_loosely, note_whole_psn, widen_psn
from ibscope.analysis.tracking.ib.cnp_response cimport judge, notified, sample
from ibscope.analysis.tracking.ib.requests cimport request
from ibscope.analysis.tracking.ib.responses cimport response, responses_missed
from ibscope.analysis.tracking.ib.psns cimport recent_packet, unwrapped
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.decode.constants as slot
cimport ibscope.wire.numbers as n
