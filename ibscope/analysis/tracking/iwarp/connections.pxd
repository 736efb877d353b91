from ibscope.native cimport *
from ibscope.analysis.tracking.steps cimport network_of
from ibscope.analysis.tracking.iwarp.tcp_segments cimport has_holes, is_routed_copy, note_crcs, note_segment
cimport ibscope.capture.constants as record
cimport ibscope.decode.kinds as kind
cimport ibscope.decode.constants as slot
cimport ibscope.wire.numbers as n
cimport ibscope.wire.offsets as offsets
