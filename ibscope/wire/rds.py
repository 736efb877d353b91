"""Reliable Datagram Sockets, from Linux's net/rds."""

from ibscope.wire import inet

PORT, IPV6_PORT = 18634, 16385
MAJOR_VERSIONS = (3, 4)
HEADER_SIZE = 48
FRAGMENT_SIZE = 4096
CONGESTION_MAP, ACK_REQUIRED, RETRANSMITTED = 1, 2, 4
RDMA, RDMA_DESTINATION, PATHS = 2, 3, 5
EXTENSIONS = {0: "None", 1: "Version", RDMA: "RDMA", RDMA_DESTINATION: "RDMA destination", PATHS: "Paths"}
EXTENSIONS |= {6: "Generation"}


def checksum(header: bytes) -> int:
    """Return the checksum for a header that has none yet, or 0 for one that holds a good one."""
    return inet.checksum(header) if any(header) else 0xFFFF
