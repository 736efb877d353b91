from ibscope.native cimport *
cimport ibscope.traffic.replay.constants as slot
