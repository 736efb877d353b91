"""The columns of the counter table, and replay's sizes. The build turns them into C constants."""

# Counters: a row for each 24-bit field that advances from loop to loop. Offsets of 0 mean absent.
AT = 0
ICRC = 1
CHECKSUM = 2  # the UDP checksum that covers it, if one is in use
ROLE = 3
KEY = 4  # a direction; for a starting PSN, its QP and its value
STRIDE = 5
COPY = 6  # which repeat it is in, where a batch holds several loops
WIDTH = 7

# ROLE
REQUEST_PSN = 0
RESPONSE_PSN = 1
MSN = 2
STARTING_PSN = 3

COUNTER_MASK = 0xFFFFFF
FARTHEST_ICRC = 1 << 16  # no length field can put it farther from a counter

BATCH_BYTES = 2 << 20
KEPT_BYTES = 4 << 20  # a capture up to this size is read only once, and checked before any of it is sent
