from ibscope.native cimport *
from ibscope.traffic.endpoints.packets cimport Packet, packet_count, position, put_headers, transport_size
from ibscope.traffic.endpoints.routes cimport Route
from ibscope.traffic.generate.bulk.ends cimport NEVER, End, Flight, Message, Queue, Workload
from ibscope.wire.checksums cimport long_icrc, short_icrc
from ibscope.wire.psn cimport PSN_MASK
cimport ibscope.traffic.generate.bulk.constants as constants
cimport ibscope.wire.numbers as n
