from ibscope.native cimport *
cimport ibscope.capture.live.constants as ring
cimport ibscope.capture.constants as record
