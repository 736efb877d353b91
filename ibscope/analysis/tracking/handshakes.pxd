from ibscope.analysis.tracking.steps cimport network_of
from ibscope.analysis.tracking.records cimport *
cimport ibscope.decode.constants as slot
cimport ibscope.decode.kinds as kind
cimport ibscope.wire.numbers as n
cimport ibscope.wire.offsets as offsets
