"""The constants of connection tracking. The build turns them into C constants."""

LONG_SILENCE_NS = 1_000_000_000

MARKS = 40  # samples of (frame, PSN) that a sequence keeps
FIRST_MARKS = 8  # those that are never thinned out

# How a direction was paired
BY_CM = 1
BY_PSN = 2
BY_BOOTSTRAP = 3
BY_TIMING = 4
BY_POOL = 5  # only its likeliest peer, among QPs that cannot be told apart

# How well a responder's PSNs fit a requester's
IMPOSSIBLE = 0
NEARLY = 1
UNPROVEN = 2
FITS = 3
SLACK = 64  # packets that the capture's start or a sniffer's drop may hide
PSNS_LOST_AT_START = 4096  # how far before a requester's first packet a NAK is still taken for its own

# Step.flags
COUNTED = 1
HAS_HEADERS = 2  # its extension headers were captured
CORRUPT = 4  # its ICRC is bad
MALFORMED = 8
FECN = 16
BECN = 32
BAD_VERSION = 64
BAD_VCRC = 128
IS_REPEAT = 256  # these two are set once it has been followed
IS_COPY = 512
OMNI_PATH = 1024
LOOSE = 2048  # its order proves nothing
MRC = 4096
TRIMMED = 8192  # these two are MRC's
SENT_AGAIN = 16384
UNTRUSTED = 32768  # it is damaged while its neighbours are not, so any of its fields may be wrong

# How a packet compares with the last one that had its PSN
SAME = 0
PAYLOAD_DIFFERS = 1
HEADERS_DIFFER = 2
DAMAGE_DIFFERS = 3

# Run.kind
NEW_REQUESTS = 1  # above every PSN sent so far
OLD_REQUESTS = 2  # repeated, or late
NEW_ANSWERS = 3  # ACKs and responses that lack nothing in between
OLD_ACKS = 4
OLD_RESPONSES = 5  # to READs and atomics
SEQUENCE_NAK = 6
RNR_NAK = 7
FATAL_NAK = 8

# Run.flags. All but the last two describe its first packet.
GOES_BACK = 1  # it is a request that does not lie beyond the one before it
SKIPS = 2  # PSNs are missing before it
FILLS = 4  # it is old, but the capture had not shown it before
OLDER_IP_ID = 8  # its sender made it before the packet that passed before it
NEWER_IP_ID = 16  # and so it is no copy of an earlier packet
TAKES_RECEIVE = 32  # one of its packets needs a posted receive
BEGINS_MESSAGE = 128
ENDS_MESSAGE = 256  # its last packet does
SETTLED = 64  # it belongs to an earlier episode, and is only background to this one

RUNS_KEPT = 16  # of a connection with nothing to explain, beside those not yet acknowledged
RUNS_UNANSWERED = 256
RUNS_RECOVERED = 200  # at which an episode is closed once its connection has moved on
RUNS_PER_EPISODE = 1200  # at which it is closed in any case
CLOSED_RUNS = 8192  # that are handed over at a time

SPAN_BITS = 12
MOST_SPANS = (1 << SPAN_BITS) - 1

EVENT_ROWS = 8192
RECENT_PACKETS = 4096
MIRROR_NS = 50_000  # a mirror's two copies are closer than this, and no retry timer is as short
MIRROR_BY_IP_ID_NS = 500_000  # where each packet that is sent gets a new IP ID
ROUTED_COPY_NS = 10_000_000  # for copies with another TTL, VLAN or MAC, which a queue may lie between
CNP_COPY_NS = 1000
IP_ID_REACH = 4096  # IPv4 IDs further apart than this say nothing about the order of their packets
HEADER_SLACK = 32  # frames of one payload size differ by this many bytes of extension headers
LONG_TIMER_US = 4_500_000  # just above NCCL's ACK timeout, the longest in common use
SHORTEST_TIMER_NS = 100_000
SURE_TIMER_NS = 5 * SHORTEST_TIMER_NS  # a wait that is too long for a reaction to a packet
LATENESS_NS = 30_000_000  # a sender that is slower than this waited for its retry timer
SHORTEST_CREDIT_STALL_NS = 100_000
RATE_PACKETS = 32  # between the marks that measure a sender's rate

# Kinds of event
LOSS = 1  # of TCP data; or a sequence NAK whose requester is unknown, on the responder's direction
RNR = 6  # a NAK whose requester is unknown; `detail` is the syndrome
LATE = 7  # a packet that filled a gap unasked; `detail` is 1 if it came after a timer's wait
LATE_NAK = 8  # TCP data that was sent again because it came late
CORRUPTION = 9  # TCP data that was sent again because it was damaged
DAMAGED = 10  # a packet with a bad CRC among good ones; `key` is its time
REFUSED = 11  # a fatal NAK, with the request's address, key and length; `detail` is the syndrome
DROPPED = 12  # by the capture
COPIED = 13  # `detail` is 1 if a quick rewind would look the same
REUSED = 14  # `detail` is 1 inside a READ's range
VIOLATION = 15  # `detail` is the rule, `length` what was found and `extra` what was expected
CREDIT_STALL = 16
MARKED = 17  # `key` is its time
NOTIFIED = 18  # a CNP or BECN that this direction carried
SLOWED = 19  # `length` and `extra` are bits per second before and after
NOT_SLOWED = 20
BAD_ICRC = 21
P_KEY_CHANGED = 22  # `key` is the new value and `extra` the old
Q_KEY_CHANGED = 23
MARKING_CHANGED = 24
GAP = 25  # where no ACK can say whose loss it was
EVENT_KINDS = 32

# On which side of the capture point TCP data was lost
UNKNOWN_SIDE = 0
BEFORE = 1
AFTER = 2
ACK_LOST = 3  # the ACK passed it

# Broken rules
UNOPENED = 1
UNFINISHED = 2
NOT_AN_MTU = 3
MTU_CHANGED = 4
OVER_MTU = 5
EMPTY_LAST = 6
WRONG_LENGTH = 7
MISALIGNED = 8
STRAY_PAYLOAD = 9
WRONG_VERSION = 10
WRONG_START = 11
WRONG_READ_LENGTH = 12
