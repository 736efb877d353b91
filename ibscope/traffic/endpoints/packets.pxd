from ibscope.native cimport *
from ibscope.wire.psn cimport PSN_MASK
cimport ibscope.wire.offsets as offsets
cimport ibscope.wire.numbers as n

cdef class Shape:
    cdef readonly i64 size, verb, deth, xrceth, reth, atomiceth, aeth, atomicacketh, immdt, ieth, immediate
    cdef readonly Flag is_known, carries_payload, begins_message, ends_message

cdef class Packet:
    cdef public i64 opcode, psn, qp, p_key, congestion, key, length, immediate, answer, q_key, source_qp, srq
    cdef public i64 message
    cdef public u64 address, operand, compare
    cdef public bytes payload
    cdef public Flag asks_ack, is_repeat

cpdef Shape shape_of(i64 opcode)
cpdef i64 position(i64 index, i64 count)
cpdef i64 packet_count(i64 size, i64 mtu)
cpdef i64 transport_size(i64 opcode, i64 payload)
cpdef bytearray framed(Packet packet, bytes head, i64 trailer)
cdef i64 put_headers(WritableBytes data, i64 bth, Packet packet, i64 size) except -1
cpdef Packet within(bytes frame, i64 bth, i64 end)
