from posix.unistd cimport read

from ibscope.native cimport *
from ibscope.traffic.sending.pump cimport clock_ns, is_queue_full, send_rows, sleep_ns
cimport ibscope.capture.constants as record
cimport ibscope.traffic.measure.constants as c
cimport ibscope.traffic.sending.constants as sending
cimport ibscope.wire.numbers as n
cimport ibscope.wire.offsets as offsets

cdef inline i64 read_frame(i64 descriptor, WritableBytes room, i64 size) noexcept nogil:
    return read(descriptor, room, size)
