from ibscope.native cimport *
from ibscope.traffic.generate.bulk.ends cimport NEVER, End, Flight
cimport ibscope.capture.constants as record
cimport ibscope.traffic.generate.bulk.constants as constants
