"""The constants of the loop in gaps.py. The build turns them into C constants."""

# The reasons for a gap
NOTHING_TO_SEND = 0
LIMITED = 1
THROTTLED = 2  # limited after a CNP
WAITING = 3

BIN_NS = 10_000  # the narrowest in which peaks are measured
WINDOW_PACKETS = 64  # in which a receiver's senders are counted
SMALLEST_BULK = 256  # smaller payloads are control messages, such as NCCL's

ALL_PRIORITIES = 8  # as a priority: a global pause
MAC_BITS = 48
# The columns of a table of requests to pause
PORT, FRAME, TIME, QUANTA, REQUEST_WIDTH = range(5)
