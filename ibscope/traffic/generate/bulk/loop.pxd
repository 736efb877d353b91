from ibscope.traffic.generate.bulk.records cimport *
from ibscope.traffic.generate.bulk.timing cimport advance, data_size, position
from ibscope.wire.checksums cimport checksum_of_sum, short_icrc, unchecked_vcrc, word_sum
cimport ibscope.capture.constants as record
cimport ibscope.traffic.generate.bulk.constants as constants
cimport ibscope.wire.numbers as n
cimport ibscope.wire.offsets as offsets
