cimport cython
from ibscope.native cimport *
from ibscope.traffic.generate.bulk.draws cimport drawn_size
from ibscope.traffic.scenario.triggers cimport Trigger
cimport ibscope.traffic.generate.bulk.constants as constants

cdef i64 NEVER

@cython.final
cdef class Queue:
    cdef i64 size, _head
    cdef list _ring

    cdef void push(self, item)
    cdef object at(self, i64 index)
    cdef object pop(self)

@cython.final
cdef class Message:
    cdef i64 number, op, size, due, immediate, atomics, first, end
    cdef u64 address
    cdef Flag is_signalled

@cython.final
cdef class Workload:
    cdef object data, _size_table
    cdef bytes _ops
    cdef Longs _sizes
    cdef i64 _count, _burst, _interval, _ack_every, _slots, _slot_size, _window_key
    cdef u64 _address

    cdef Message message(self, i64 index, i64 atomics, End sender)

@cython.no_gc
cdef class Flight:
    cdef i64 arrival, identification, purpose, sequence, message
    cdef Flag is_repeat, is_lost
    cdef Flight later

cdef class End:
    cdef public object on_done
    cdef Flight passing, flying, _newest
    cdef Message work
    cdef Workload workload
    cdef i64 free_time, byte_ps, salt, start, _spare_ps, _delay, _identification
    cdef object posted
    cdef tuple _drops

    cdef i64 deadline(self)
    cdef void transmit(self, i64 now)
    cdef void receive(self, Flight flight, i64 now)
    cdef i64 build(self, Flight flight, WritableBytes data, i64 at)
    cdef Message take_work(self)
    cdef void charge(self, i64 size, i64 now) noexcept
    cdef void refund(self, i64 now) noexcept
    cdef void send(self, Flight flight, i64 now)
    cdef Trigger _drop_of(self, Flight flight, i64 now)
