from ibscope.native cimport *
from ibscope.wire.checksums cimport short_icrc
cimport ibscope.capture.constants as record
cimport ibscope.decode.kinds as kind
cimport ibscope.decode.constants as slot
cimport ibscope.wire.numbers as n
