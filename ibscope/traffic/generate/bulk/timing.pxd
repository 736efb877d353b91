from ibscope.traffic.generate.bulk.records cimport *
from ibscope.traffic.generate.bulk.draws cimport drawn_size
cimport ibscope.traffic.generate.bulk.constants as constants
cimport ibscope.wire.numbers as n

cdef Flag advance(Cursor c, WritableBytes templates, Longs numbers) noexcept nogil
cdef i64 position(Cursor c) noexcept nogil
cdef i64 data_size(Cursor c) noexcept nogil
