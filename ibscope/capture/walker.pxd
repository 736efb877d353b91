from ibscope.native cimport *
cimport ibscope.capture.constants as record
cimport ibscope.limits as limits
