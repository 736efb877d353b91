from ibscope.native cimport *
from ibscope.wire.psn cimport PSN_MASK
from ibscope.traffic.endpoints.packets cimport Packet, shape_of
cimport ibscope.wire.numbers as n
from ibscope.traffic.endpoints.routes cimport Route

cdef class QueuePair:
    cdef readonly Route route
    cdef readonly object requester, responder
    cdef public i64 burst
    cdef public object on_discard
    cdef object _application, _pacer, _cm, _settings, _cnps, _lingers_until, _cnp_time
    cdef i64 _base, _qp, _p_key
    cdef Flag _owes_cnp, _is_ready
