from ibscope.native cimport *
cimport ibscope.capture.constants as record
