"""The columns of the two tables that the scanner fills. The build turns them into C constants.

Offsets count from the start of the batch's data. No header starts at 0, so 0 means absent.
"""

# Spans: a row for each header found.
KIND = 0
ROW = 1  # the frame's row in the batch
START = 2
STOP = 3  # where the header ends, or its captured part
LIMIT = 4  # where the captured bytes of what encloses it end
NOTE = 5  # a checksum status for MPA_CRC, the length on the wire for DATA, 1 for a snapped FPDU
SPAN_WIDTH = 6

# Facts: a row for each frame.
PROBLEM = 0
CUT = 1
TOP = 2  # the kind of the last header found
ADDRESS = 3  # the size of the innermost addresses
SOURCE = 4
DESTINATION = 5
CARRIER = 6
ROUTE = 7  # the LRH, GRH or IP header where the ICRC's cover starts
BTH = 8
PAYLOAD = 9
PAYLOAD_LENGTH = 10  # on the wire, without the pad
ICRC = 11
LRH = 12
VCRC = 13
TCP = 14
TCP_DATA = 15
TCP_CAPTURED = 16
TCP_LENGTH = 17
TCP_STREAM = 18
TCP_SEQUENCE = 19
TCP_ACKNOWLEDGED = 20
MRC = 20  # a packet with an MRC opcode has no TCP header, so they share the column
TCP_NOTE = 21
ETHERNET = 22  # the innermost
UPPER = 23  # the number of the protocol above the transport, in dispatch/catalog.py
VLAN = 24  # the IDs of the last two tags after the innermost Ethernet header, 12 bits each, the inner lowest
VNI = 25  # of the innermost VXLAN or Geneve header, plus 1
FACT_WIDTH = 26

# PROBLEM
TOO_SHORT = 1
BAD_IP_HEADER = 2
BAD_TCP_HEADER = 3
LENGTHS_DISAGREE = 4
BAD_PAD = 5
BAD_FRAMING = 6
BAD_PRIVATE_LENGTH = 7
BAD_UPPER_LAYER = 8
LAST_MALFORMED = 8
TOO_DEEP = 9
REASSEMBLY_FULL = 10
UNKNOWN_LINK = 11
DISSECTOR_FAILED = 12

# CUT
SNAPPED = 1  # by the capture
TRUNCATED = 2  # before it, as a mirror does: the frame is shorter than its own length field

# ADDRESS
LID = 2
LONG_LID = 3
IPV4 = 4
MAC = 6
IPV6 = 16

# MRC
WHOLE_MRC = 1
TRIMMED_MRC = 2

# TCP_NOTE bits
IS_MPA = 1
REPEATED = 2
AFTER_HOLE = 4
FROM_SECOND = 8  # not sent by the end that sent the stream's first frame

# A checksum's status
UNCHECKED = 0
GOOD = 1
BAD = 2

# What --decode-as can make of a port
AS_DATA = 1
AS_ROCE = 2
AS_VXLAN = 3
AS_IWARP = 4
AS_MRC = 5
AS_UET = 6
AS_FALCON = 7
AS_GENEVE = 8
AS_SFLOW = 9

# The opcode table in layouts.py: a row for each BTH opcode.
OPCODE_VERB = 0
OPCODE_BEGINS = 1
OPCODE_ENDS = 2
OPCODE_DATAGRAM = 3
OPCODE_HEADERS_SIZE = 4
OPCODE_TARGET = 5  # where a RETH or AtomicETH starts, after the BTH's start; or 0
OPCODE_ANSWER = 6  # likewise an AETH
OPCODE_HEADERS = 7  # their kinds, closed by NONE
OPCODE_WIDTH = 12

SPANS_PER_STEP = 12  # The room for what one header and the frame's trailer add. The scanner checks it.
FAR = 1 << 24  # beyond any packet's end, yet safe in 32 bits

# How numbers are printed
DECIMAL = 0
HEX = 1
DOTTED = 2
SECONDS = 3

# What a Framer is doing
OPENING = 0
FRAMED = 1
HUNTING = 2

UNKNOWN = -2
NO_MARKERS = -1

# A verdict on a possible FPDU
NO = 0
YES = 1
WAIT = 2

# How an upper-layer message was dissected
SOUND = 0
RAN_OUT = 1
BROKEN = 2
FAILED = 3

TRUSTED = 2  # From this much trust on, a bad message is blamed on its sender and not on the guess.
FINGERPRINTS = 1 << 15  # The fast path remembers this many channels.

# The fast path's table of shortcuts: a row for each kind of header, with the fields of a Shortcut.
SHORTCUT_PROTOCOL = 0
SHORTCUT_SIZE = 1
SHORTCUT_IS_ALONE = 2
SHORTCUT_OTHER_OPENING = 3
SHORTCUT_DATA_FLAG_AT = 4
SHORTCUT_DATA_FLAG = 5
SHORTCUT_DATA_LENGTH_AT = 6
SHORTCUT_WIDTH = 7
