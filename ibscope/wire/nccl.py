"""NCCL's numbers, from its socket.h and net_ib.cc."""

from typing import NamedTuple

MAGIC = (0x564AB9F2FC4B9D6C).to_bytes(8, "little")
SOCKETS = {1: "Bootstrap", 2: "Proxy", 3: "Socket transport", 4: "InfiniBand transport", 5: "RAS"}
ENTRIES_PER_SLOT = 8


class Entry(NamedTuple):
    """The layout of an entry in an NCCL receiver's FIFO. It is little-endian and opens with an address."""

    size: int
    key: int
    requests: int
    number: int


# Oldest first: with one key, two, four and eight.
ENTRIES = (Entry(32, 12, 16, 24), Entry(64, 12, 20, 32), Entry(64, 16, 32, 40), Entry(64, 16, 48, 56))
