from ibscope.native cimport *
from ibscope.wire.psn cimport PSN_MASK
cimport ibscope.decode.kinds as kind
cimport ibscope.decode.constants as slot
cimport ibscope.limits as limits
cimport ibscope.wire.numbers as n
cimport ibscope.wire.offsets as offsets
