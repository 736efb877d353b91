from ibscope.native cimport *
from ibscope.analysis.tracking.records cimport *
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.analysis.protocols.storage.constants as event
cimport ibscope.decode.constants as slot
cimport ibscope.limits as limits
cimport ibscope.wire.numbers as n
from ibscope.wire.psn cimport psn_distance
