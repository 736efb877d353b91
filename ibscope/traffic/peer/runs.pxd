from ibscope.native cimport *
cimport ibscope.wire.offsets as offsets
cimport ibscope.wire.numbers as n
