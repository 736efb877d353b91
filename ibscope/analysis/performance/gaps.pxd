from ibscope.analysis.tracking.records cimport *
from ibscope.analysis.performance.records cimport *
cimport ibscope.analysis.performance.constants as gauge
cimport ibscope.analysis.tracking.constants as state
cimport ibscope.decode.constants as slot
cimport ibscope.wire.numbers as n
