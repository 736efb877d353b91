"""Which side sends each frame of a capture."""

import numpy as np
from numpy.typing import NDArray

from ibscope.decode import constants as slot
from ibscope.decode import gather
from ibscope.decode.batch import Batch
from ibscope.decode.headers import addresses
from ibscope.decode.layouts import OPCODE_TABLE
from ibscope.wire import numbers as n

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_REMEMBERED = 1 << 18


class Sides:
    """Assigns frames, which must come in order, to two sides. Of two addresses, the first to send is side 0.

    Frames that are part of no such exchange (ARP, pauses, multicast) go with their source MAC's others.
    """

    def __init__(self) -> None:
        self._of_route: dict[tuple[bytes, bytes], int] = {}
        self._of_mac: dict[bytes, int] = {}

    def of(self, batch: Batch) -> NDArray[np.int64]:
        tags = _tags_within_a_host(batch)
        _, firsts, members = np.unique(_hashes(batch, tags), return_index=True, return_inverse=True)
        sides = np.zeros(len(firsts), np.int64)
        for group in np.argsort(firsts).tolist():
            sides[group] = self._side(batch, int(firsts[group]), int(tags[firsts[group]]))
        return sides[members]

    def _side(self, batch: Batch, row: int, tag: int) -> int:
        source, destination = addresses(batch, row)
        ethernet = int(batch.facts[row, slot.ETHERNET])
        macs = bytes(batch.data[ethernet : ethernet + 12]) if ethernet else b""
        to_mac, from_mac = macs[:6], macs[6:] or (source if len(source) == slot.MAC else b"")
        is_to_group = bool(to_mac and to_mac[0] & 1)
        if len(source) in (0, slot.MAC) or is_to_group:
            side = self._of_mac.get(from_mac, 1 - self._of_mac.get(to_mac, 1))
        elif source == destination:
            side = self._by_route(source + bytes([tag]), source + bytes([1 - tag]))
        else:
            side = self._by_route(source, destination)
            if to_mac and len(self._of_mac) < _REMEMBERED:
                self._of_mac.setdefault(to_mac, 1 - side)
        if from_mac and len(self._of_mac) < _REMEMBERED:
            self._of_mac.setdefault(from_mac, side)
        return side

    def _by_route(self, source: bytes, destination: bytes) -> int:
        if (source, destination) not in self._of_route and len(self._of_route) < _REMEMBERED:
            self._of_route[destination, source] = 1
            self._of_route[source, destination] = 0
        return self._of_route.get((source, destination), 0)


def _tags_within_a_host(batch: Batch) -> NDArray[np.uint64]:
    """Return a bit for each frame that tells two ends with one address apart, as on loopback."""
    bth, tcp = batch.facts[:, slot.BTH], batch.facts[:, slot.TCP]
    verbs = OPCODE_TABLE[gather.numbers(batch.data, bth, 0, 8), slot.OPCODE_VERB]
    tags = (bth != 0) & (verbs >= n.VERB_READ_RESPONSE)
    if batch.has_tcp:
        tags |= (tcp != 0) & (
            gather.numbers(batch.data, tcp, 0, 16) < gather.numbers(batch.data, tcp, 16, 16)
        )
    return np.asarray(tags, np.uint64)


def _hashes(batch: Batch, tags: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return a hash of each frame's addresses, MACs and tag."""
    facts = batch.facts
    sizes = facts[:, slot.ADDRESS]
    hashes = tags + 2 * sizes.astype(np.uint64)
    parts = [(facts[:, slot.ETHERNET], offset, 48) for offset in (0, 48)]
    for size in np.flatnonzero(np.bincount(sizes)[1:]) + 1:
        for end in (slot.SOURCE, slot.DESTINATION):
            starts = np.where(sizes == size, facts[:, end], 0)
            parts += [(starts, offset, min(8 * int(size), 64)) for offset in range(0, 8 * size, 64)]
    for starts, offset, bits in parts:
        mixed = (hashes ^ hashes >> np.uint64(29)) * _MIXER ^ gather.numbers(batch.data, starts, offset, bits)
        hashes = np.where(starts, mixed, hashes)
    return hashes
