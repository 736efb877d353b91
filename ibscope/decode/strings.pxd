from ibscope.native cimport *
cimport ibscope.decode.constants as slot
