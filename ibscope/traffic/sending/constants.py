"""The numbers of the sending loop. The build turns them into C constants."""

BURST = 32  # the most frames that one system call takes
SPIN_NS = 500_000  # a sleep can overrun, so the end of each wait is spun
NAP_NS = 20_000_000  # the longest sleep, so that a halt is seen soon
RETRY_NS = 20_000  # the sleep before a full queue is tried again
PATIENCE_NS = 5_000_000_000  # how long a queue may stay full

# The channel table: a row for each side. An Ethernet port has only the first socket.
SOCKET = 0
SOCKET_IPV6 = 1
IS_IP = 2
CHANNEL_WIDTH = 3

# A failure that is not an errno
QUEUE_STAYED_FULL = -1
