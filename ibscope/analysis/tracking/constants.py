"""The constants of connection tracking. The build turns them into C constants."""

TURN = 1 << 24  # of a PSN
# No sender has this many packets in flight, so a step back this far is a new connection on the same QP.
IN_FLIGHT = 1 << 16
LONG_SILENCE_NS = 1_000_000_000

MARKS = 40  # samples of (frame, PSN) that a sequence keeps
FIRST_MARKS = 8  # those that are never thinned out

# How a direction was paired
BY_CM = 1
BY_PSN = 2
BY_BOOTSTRAP = 3

# How well a responder's PSNs fit a requester's
IMPOSSIBLE = 0
NEARLY = 1
UNPROVEN = 2
FITS = 3
SLACK = 64  # packets that the capture's start or a sniffer's drop may hide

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

EVENT_ROWS = 8192
RECENT_PACKETS = 4096
MIRROR_NS = 50_000  # a mirror's two copies are closer than this, and no retry timer is as short
MIRROR_BY_IP_ID_NS = 500_000  # where each packet that is sent gets a new IP ID
SHORTEST_TIMER_NS = 100_000
LATENESS_NS = 30_000_000  # a sender that is slower than this waited for its retry timer
SHORTEST_CREDIT_STALL_NS = 100_000
RATE_PACKETS = 32  # between the marks that measure a sender's rate

# Kinds of event. An episode's gives its side in `detail`, its rewinds in `extra`, its largest repeated
# frame in `length`, and its first and last waits in `key` and `address`.
LOSS = 1  # a sequence NAK
READ_LOSS = 2
SILENT_REWIND = 3  # too quick for a timer, with no NAK in the capture
TIMEOUT = 4  # `detail` has more above the side; see below
NEEDLESS = 5  # `detail` is the round trip
RNR = 6  # `detail` is the syndrome
LATE = 7
LATE_NAK = 8  # `detail` is OF_RESPONSES where no NAK asked, but the requester
CORRUPTION = 9  # recovery from a bad ICRC
STUCK = 10  # `count` is the timeouts, and `detail` holds the cause above the side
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

# On which side of the capture point
UNKNOWN_SIDE = 0
BEFORE = 1
AFTER = 2
ACK_LOST = 3  # the ACK passed it
STRAY = 4  # a NAK whose requester was not known; its own direction has the event
OF_RESPONSES = 5

# A timeout's `detail`
SIDE = 0xFF
AMID_RNR = 0x100  # it is within an RNR episode, which has its cost too
AFTER_NAK = 0x200  # the RNR NAK passed, but the wait was far longer than it asked for
WAIT_SHIFT = 10  # where an RNR NAK that the capture missed would look the same: the wait, to 6%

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
