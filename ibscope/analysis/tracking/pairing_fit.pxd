from ibscope.analysis.tracking.records cimport *
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.wire.numbers as n
from ibscope.wire.psn cimport PSN_IN_FLIGHT, psn_distance
