from ibscope.native cimport *
from ibscope.wire.checksums cimport checksum_of_sum, unchecked_vcrc, word_sum
cimport ibscope.wire.offsets as offsets
from ibscope.traffic.endpoints.packets cimport Packet, framed, transport_size, within
cimport ibscope.wire.numbers as n

cdef class Route:
    cdef readonly object path
    cdef readonly Flag is_native
    cdef public i64 carrier, start, bth, trailer
    cdef bytes _head, _source
    cdef i64 _lid, _identification

    cpdef bytes wrap(self, Packet packet)
    cdef void put_head(self, WritableBytes data, i64 at, i64 covered, i64 identification) noexcept
    cdef void put_trailer(self, WritableBytes data, i64 at, i64 covered, i64 crc) noexcept
    cpdef Packet unwrap(self, bytes frame)

cdef void finish_ip_header(WritableBytes data, i64 start, i64 end, i64 identification) noexcept
cdef void put16(WritableBytes data, i64 at, i64 value) noexcept
