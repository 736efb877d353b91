from ibscope.native cimport *
from ibscope.traffic.endpoints.verbs cimport Work
