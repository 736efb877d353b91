from ibscope.native cimport *
from ibscope.decode.mpa cimport feed_aligned
cimport ibscope.decode.constants as slot
cimport ibscope.limits as limits
cimport ibscope.wire.numbers as n
cimport ibscope.wire.offsets as offsets
