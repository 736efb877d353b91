"""The columns of the record table, and link types. The build turns them into C constants."""

START = 0  # of the packet's bytes, in the chunk
CAPTURED = 1
LENGTH = 2  # on the wire
TIME = 3  # nanoseconds since 1970, or NO_TIME
LINK = 4  # what the bytes at START are; an ERF header is already skipped
INTERFACE = 5
ERF = 6  # where the ERF header is; or -1, REASSEMBLED or SAMPLE
OPTIONS = 7  # where a pcapng packet's options start
OPTIONS_END = 8
WIDTH = 9

NO_TIME = -1
# Two kinds of row are not records of the file. Their OPTIONS say where the record's own row is kept.
REASSEMBLED = -2  # It stands for the IP fragment that completed it.
SAMPLE = -3  # It is a further packet inside the sFlow datagram of an earlier row.
ROWS_PER_CHUNK = 16384
PREFETCH_BYTES = 1536
PREFETCH_ROWS = 12

LINK_NULL = 0
LINK_ETHERNET = 1
LINK_RAW_OLD = 12
LINK_RAW = 101
LINK_LOOP = 108
LINK_COOKED = 113
LINK_ERF = 197
LINK_IPV4 = 228
LINK_IPV6 = 229
LINK_IPOIB = 242
LINK_INFINIBAND = 247
LINK_COOKED_2 = 276
LINK_TRANSPORT = 0xFFFE  # It starts at the BTH. No link type is assigned to that.
# ERF contents that have no pcap link type are LINK_ERF_TYPE plus their ERF type.
LINK_ERF_TYPE = 0x10000
LINK_IB_FLOW_CONTROL = LINK_ERF_TYPE + 25
LINK_ERF_METADATA = LINK_ERF_TYPE + 27
LINK_OPA_CAPTURE = LINK_ERF_TYPE + 28
LINK_OPA_9B = LINK_ERF_TYPE + 29

ERF_SIZE = 16
ERF_ETHERNET = 2
ERF_INFINIBAND = 21
ERF_IPV4 = 22
ERF_IPV6 = 23
ERF_PADDING = 48
ERF_COLOURED = 0x1B8C00  # a bit for each type that has a colour where the others count lost records
ERF_VARIABLE_LENGTH = 0x04  # the only flag that ibdump sets

# The columns of a pcapng section's interface table.
IF_LINK = 0
IF_SNAPLEN = 1
IF_TICKS_PER_SECOND = 2
IF_OFFSET_SECONDS = 3
IF_WIDTH = 4

BLOCK_INTERFACE = 1
BLOCK_OLD_PACKET = 2
BLOCK_SIMPLE_PACKET = 3
BLOCK_STATISTICS = 5
BLOCK_PACKET = 6
BLOCK_SECTION = 0x0A0D0D0A
OPTION_DROP_COUNT = 4
