from ibscope.native cimport *
from ibscope.wire.checksums cimport checksum_of_sum, word_sum
cimport ibscope.wire.offsets as offsets
from ibscope.traffic.endpoints.packets cimport Packet, framed, transport_size, within
cimport ibscope.wire.numbers as n

cdef class Route:
    cdef readonly object path
    cdef readonly Flag is_native
    cdef public i64 start, bth, trailer
    cdef bytes _head, _source
    cdef i64 _carrier, _lid, _identification

    cpdef bytes wrap(self, Packet packet)
    cpdef Packet unwrap(self, bytes frame)
