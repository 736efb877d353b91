from ibscope.native cimport *
cimport ibscope.capture.constants as record
cimport ibscope.decode.constants as slot
from ibscope.wire.checksums cimport long_icrc, short_icrc
