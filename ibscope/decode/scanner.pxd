from ibscope.native cimport *
from ibscope.wire.ipoib cimport opens_ipoib
from ibscope.wire.mrc cimport is_mrc_opcode, opens_mrc
cimport ibscope.capture.constants as record
cimport ibscope.decode.kinds as kind
cimport ibscope.decode.constants as slot
cimport ibscope.limits as limits
cimport ibscope.wire.numbers as n
cimport ibscope.wire.offsets as offsets
