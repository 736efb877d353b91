from ibscope.native cimport *
from ibscope.wire.checksums cimport adjusted_checksum
cimport ibscope.traffic.replay.constants as constants
