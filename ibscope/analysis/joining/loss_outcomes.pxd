from ibscope.native cimport *
cimport ibscope.analysis.joining.constants as col
from ibscope.wire.psn cimport PSN_MASK, unwrap_sequence

cimport cython

@cython.final
cdef class LossOutcomes:
    cdef object owned
    cdef Longs paths, stops, legs, lines, names, suspects
    cdef i64 capacity, line_width

    cdef void follow(self, i64 path, i64 sequence, i64 about, i64 time, i64 leg, i64 blind, i64 line) noexcept nogil
    cdef void _answer(self, i64 own, i64 sequence, i64 kind) noexcept nogil
    cdef void _go_back(self, i64 own, i64 sequence, i64 kind) noexcept nogil
    cdef i64 _find(self, i64 name) noexcept nogil
    cdef i64 _room(self, i64 name) noexcept nogil
    cdef void _give_up(self, i64 index) noexcept nogil
    cdef void _settle(self, Longs table, i64 at, i64 fate) noexcept nogil
