from ibscope.native cimport *
from ibscope.decode.templates cimport TEMPLATE_WIDTH, TEMPLATES, copy_model, fits, is_due, learn, template_for
from ibscope.wire.ipoib cimport opens_ipoib
from ibscope.wire.mrc cimport is_mrc_opcode, opens_mrc
cimport ibscope.capture.constants as record
cimport ibscope.decode.kinds as kind
cimport ibscope.decode.constants as slot
cimport ibscope.limits as limits
cimport ibscope.wire.numbers as n
cimport ibscope.wire.offsets as offsets
