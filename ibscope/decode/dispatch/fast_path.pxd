from ibscope.native cimport *
from ibscope.wire.capsules cimport is_plain_command
cimport ibscope.decode.kinds as kind
cimport ibscope.decode.constants as slot
cimport ibscope.wire.numbers as n
