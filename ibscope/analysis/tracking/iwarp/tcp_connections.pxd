from ibscope.native cimport *
from ibscope.analysis.tracking.steps cimport inner_length
cimport ibscope.capture.constants as record
cimport ibscope.decode.kinds as kind
cimport ibscope.decode.constants as slot
cimport ibscope.wire.numbers as n
cimport ibscope.wire.offsets as offsets
