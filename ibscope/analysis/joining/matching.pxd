from ibscope.native cimport *
cimport ibscope.analysis.joining.constants as col
cimport ibscope.analysis.tracking.constants as state
from ibscope.analysis.joining.loss_outcomes cimport LossOutcomes
