from ibscope.native cimport *
cimport ibscope.analysis.joining.constants as col
cimport ibscope.capture.constants as record
cimport ibscope.decode.constants as slot
cimport ibscope.wire.numbers as n
cimport ibscope.wire.offsets as offsets
