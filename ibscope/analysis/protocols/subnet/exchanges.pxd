from ibscope.native cimport *
cimport ibscope.limits as limits
