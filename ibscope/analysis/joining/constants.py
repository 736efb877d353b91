"""The columns of the joining tables. The build turns them into C constants."""

# A sighting: one packet at one point.
TIME = 0
KEY = 1  # a hash of what no switch changes
WHO = 2  # the point's number for its direction, above 32 bits of sequence
ABOUT = 3  # its frame, above the bits below
WIDTH = 4

# These are the bits of the ABOUT column.
KIND = 7
REWIND = 8  # its sequence is not past that of the one before
REPEAT = 16  # its sequence is not past the highest so far
MARKED = 32
OPENING = 64  # one of its direction's first
UNREAD = 128  # its AETH was cut off, so it counts as a NAK
DSCP_SHIFT = 8
OPCODE_SHIFT = 16  # for TCP, a hash of the length
FRAME_SHIFT = 24

# These are the values of its KIND bits.
REQUEST = 0  # reliable, so it is sent again if it is lost; TCP data too
RESPONSE = 1  # to a READ or an atomic
ACK = 2
NAK = 3  # for a PSN that did not arrive
LOOSE = 4  # nothing would follow from its loss
REFUSAL = 5  # any other NAK, for a PSN that did

PSN_SHIFT = 8  # so that PSNs wrap where TCP's numbers do
OPENING_PACKETS = 4
WENT_ON = 1024 << PSN_SHIFT  # further than a sender gets past a packet that did not arrive

# A direction, as one point saw it.
NAME = 0  # a hash of its addresses and QP or ports
SOURCE = 1  # a hash of the address
DESTINATION = 2
TTL = 3
MACS = 4
PACKETS = 5
BYTES = 6
FIRST_REQUEST = 7  # the time of its first request
REWINDS = 8
PREVIOUS = 9  # for each of REQUEST, RESPONSE and ACK, a sequence plus 1
HIGHEST = 12
FIRST_FRAME = 15
SEEN_WIDTH = 16

# A sighting that waits to be matched starts with the same four columns; WHO holds only the sequence.
PATH = 4
PLACE = 5  # along the path, or -1 once it is matched
NEXT = 6  # the next sighting in its hash bucket
WAITING_WIDTH = 8

# A path: one direction, with the points that saw it.
FIRST_STOP = 0
FIRST_LEG = 1
LENGTH = 2
PEER = 3  # the path that answers it, or -1
IS_TRACED = 4
SUSPECTS = 5
LATEST = 6  # for each of REQUEST and RESPONSE, the last sequence, unwrapped
ACKNOWLEDGED = 8
WAS_NAKED = 9
UNEXPLAINED = 10  # it went back, and nothing missing has accounted for that yet
CHANCES = 11  # how often a sniffer's drop would have passed for loss
ACK_SUSPECT = 12  # the last ACK, if it went missing: a suspect's columns
TROUBLE = 20  # when a packet was first proved lost
PATH_WIDTH = 21

# A stop: one point on one path.
POINT = 0
COPY_NS = 1  # within which a packet that comes again is a mirror's copy; or 0
MISSED = 2  # packets that provably passed it unseen
STOP_WIDTH = 3

# A leg: from one stop to any later one.
MATCHED = 0
QUICKEST = 1
SLOWEST = 2
RECENT = 3
FRAME_BEFORE = 4  # of the last packet matched, at either stop
FRAME_AFTER = 5
RESIZED = 6
CE_MARKED = 7
REORDERED = 8  # a count, and the first frame
REMARKED = 10  # a count, the first frame, and its two DSCPs
# What went missing on it, by fate.
LOST = 13  # it is what the sender went back for
OPEN = 14  # nothing tells whether it arrived
OPEN_TWICE = 15  # nothing tells whether it arrived, and several sniffers lack it
UNREPEATED = 16  # neither sent again nor acknowledged
ARRIVED = 17
FIRST_OPEN = 18  # the frame of the first OPEN packet
FIRST_LOST = 19  # the sequence of the first LOST packet
EVIDENCE = 20
EVIDENCE_FRAMES = 6
LEG_WIDTH = 26

# A suspect: a packet that went missing, until its fate is known.
SUSPECT_PATH = 0
SEQUENCE = 1
LEG = 2  # plus 1, so that 0 is none
BLIND = 3  # a bit for each place that lacks it
SUSPECT_ABOUT = 4
SINCE = 5
LINE = 6  # in the trace, or -1
WAS_MISSING = 7  # its last transmission went missing too
SUSPECT_WIDTH = 8
PROBES = 8

# A line of a trace: one transmission. For each point there follow its frame or 0, and its time.
LINE_PATH = 0
LINE_SEQUENCE = 1
LINE_ABOUT = 2
FATE = 3  # a leg's column, or 0
LINE_LEG = 4
LINE_WIDTH = 5

MOST_POINTS = 32
MOST_MATES = 32
BLOCK_ROWS = 1 << 15
DELAY_STEPS = 16  # buckets for each doubling
DELAY_BUCKETS = 64 * DELAY_STEPS
