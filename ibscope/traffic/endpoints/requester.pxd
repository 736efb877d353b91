from ibscope.native cimport *
from ibscope.wire.psn cimport PSN_MASK, unwrap_psn
from ibscope.traffic.endpoints.pacer cimport Pacer
from ibscope.traffic.endpoints.packets cimport Packet, Shape, packet_count, position, shape_of
cimport ibscope.wire.numbers as n
from ibscope.traffic.endpoints.verbs cimport Work, WorkQueue
