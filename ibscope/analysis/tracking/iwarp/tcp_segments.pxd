from ibscope.native cimport *
from ibscope.wire.psn cimport unwrap_sequence

cdef Flag is_routed_copy(
    object sender, object receiver, i64 acknowledged, i64 number, i64 length, i64 hop, i64 time
) except -1
cdef Flag note_segment(
    object sender, object receiver, i64 acknowledged, i64 number, i64 length, i64 ip_id, i64 time, i64 frame,
    Flag counted
) except -1
cdef note_crcs(object sender, i64 number, i64 length, i64 frame, i64 failures)
cdef Flag has_holes(object sender) except -1
