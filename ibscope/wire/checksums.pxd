from ibscope.native cimport *
cimport ibscope.wire.numbers as n

cdef i64 long_icrc(Bytes data, i64 carrier, i64 start, i64 bth, i64 end) except -1
cdef i64 short_icrc(Bytes data, i64 carrier, i64 start, i64 bth, i64 end) noexcept nogil
cdef i64 unchecked_vcrc(Bytes data, i64 start, i64 end) noexcept nogil
cdef i64 word_sum(Bytes data, i64 start, i64 stop) noexcept nogil
cdef i64 checksum_of_sum(i64 total) noexcept nogil
cpdef i64 adjusted_checksum(i64 checksum, i64 growth) noexcept nogil
