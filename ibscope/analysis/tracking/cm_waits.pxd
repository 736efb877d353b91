from ibscope.native cimport *
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.decode.constants as slot
cimport ibscope.decode.kinds as kind
cimport ibscope.wire.offsets as offsets
