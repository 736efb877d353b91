from ibscope.native cimport *
cimport ibscope.wire.offsets as offsets
from ibscope.wire.checksums cimport short_icrc, word_sum
cimport ibscope.capture.constants as record
cimport ibscope.decode.kinds as kind
cimport ibscope.decode.constants as slot
cimport ibscope.wire.numbers as n
