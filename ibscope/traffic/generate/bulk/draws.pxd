from ibscope.native cimport *

cdef i64 drawn_size(Longs table, i64 at, i64 salt, i64 index) noexcept nogil
