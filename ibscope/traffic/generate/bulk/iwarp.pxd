from ibscope.native cimport *
from ibscope.traffic.endpoints.routes cimport finish_ip_header, put16
from ibscope.traffic.generate.bulk.ends cimport NEVER, End, Flight, Message, Queue, Workload
from ibscope.wire.checksums cimport checksum_of_sum, word_sum
cimport ibscope.traffic.generate.bulk.constants as constants
cimport ibscope.wire.numbers as n
cimport ibscope.wire.offsets as offsets
