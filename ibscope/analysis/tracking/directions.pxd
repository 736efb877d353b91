from ibscope.analysis.tracking.records cimport *
from ibscope.analysis.tracking.ib.other_fabrics cimport amend, naming_opcode
from ibscope.analysis.tracking.steps cimport describe, network_of
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.capture.constants as record
cimport ibscope.decode.constants as slot
cimport ibscope.wire.numbers as n
from ibscope.wire.psn cimport PSN_COUNT, PSN_IN_FLIGHT, unwrap_psn
cimport ibscope.wire.offsets as offsets
