"""The columns of the tables that the sending and counting loops share. They become C constants."""

# A template is a whole frame with a PSN of 0.
FRAME = 0  # where it starts among the templates' bytes
SIZE = 1
IP = 2  # This offset and the next two count from the frame's start.
BTH = 3
ICRC = 4
CHANGES = 5  # where the table starts that says how each byte of the PSN changes the ICRC
TEMPLATE_WIDTH = 6

# A stream is the packets of one QP.
LANE = 0
TEMPLATES = 1  # its first template
FIRST_PSN = 2
NEXT = 3  # one more than the highest sequence number that arrived
STREAM_WIDTH = 4

# A lane is one flow of the scenario. Its streams take turns, a packet each.
FIRST_STREAM = 0
STREAMS = 1
CYCLE = 2  # where the list starts that gives the order of a stream's templates
CYCLE_LENGTH = 3
PACKETS = 4  # how many to send
GAP_PS = 5
BURST = 6
REST_PS = 7  # added to the gap after each burst
PRIORITY = 8  # whose pauses it obeys, or -1
IS_PAUSE = 9  # It is pause frames, which leave by the receiving port.
DUE_PS = 10
HELD_UNTIL = 11  # on the monotonic clock
QUEUED = 12  # handed to the kernel, or about to be
SENT = 13
OCTETS = 14
FIRST_NS = 15
LAST_NS = 16
PAUSED_NS = 17
LANE_WIDTH = 18

# What arrived of a lane
INTACT = 0
CORRUPTED = 1
DUPLICATED = 2
REORDERED = 3
CE = 4
REMARKED = 5
RECEIVED_OCTETS = 6
FIRST_ARRIVAL = 7
LAST_ARRIVAL = 8
FASTEST = 9
SLOWEST = 10
COUNT_WIDTH = 11

# The latency histogram has STEPS buckets for each doubling, so it is good to 0.4%.
STEPS = 128
BUCKETS = 5120
BINS = 2048  # of a lane's timeline; they double in width when the trial outgrows them
FIRST_BIN_NS = 1024

CATCH_UP_NS = 1_000_000  # After a longer stall the schedule slips, since a burst could cause loss.
CATCH_UP_GAPS = 16  # Slow flows may catch up by this many packets.
NAP_NS = 1_000_000  # the longest sleep, so that a pause is seen soon
PAUSE_BYTES = 64
STAYED_PAUSED = -2  # a failure that is not an errno
