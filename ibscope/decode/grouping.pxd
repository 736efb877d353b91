from ibscope.native cimport *
cimport ibscope.capture.constants as record
cimport ibscope.decode.constants as slot
cimport ibscope.decode.kinds as kinds
