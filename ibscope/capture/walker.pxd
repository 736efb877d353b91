from ibscope.native cimport *
cimport ibscope.capture.constants as slot
cimport ibscope.limits as limits
