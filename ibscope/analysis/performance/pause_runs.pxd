from ibscope.analysis.performance.records cimport *
cimport ibscope.analysis.performance.constants as gauge
cimport ibscope.decode.constants as slot
cimport ibscope.decode.kinds as kind
