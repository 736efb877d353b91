"""Keeps the state of idle connections compressed, so that a capture may have a million of them."""

import pickle
import zlib
from collections.abc import Hashable, Iterable
from itertools import islice
from typing import Any

from ibscope import limits

_PER_BLOCK = 32  # Together they compress far better, but reading one means decompressing them all.


def is_crowded(unparked: int) -> bool:
    """Returns whether so many connections are unparked that the idler half of them should be parked."""
    return unparked > limits.IWARP_UNPARKED


class Parking:
    """Objects by key. Each comes back as a copy, so it must share nothing with objects outside."""

    def __init__(self) -> None:
        self._blocks: dict[Hashable, bytes] = {}
        self._open_block = b""
        self._opened: dict[Hashable, bytes] = {}

    def __len__(self) -> int:
        return len(self._blocks)

    def park(self, keyed: Iterable[tuple[Hashable, object]]) -> None:
        pickles = ((key, pickle.dumps(each)) for key, each in keyed)
        while block := dict(islice(pickles, _PER_BLOCK)):
            self._blocks |= dict.fromkeys(block, zlib.compress(pickle.dumps(block), 1))

    def look_at(self, key: Hashable) -> Any:
        """Returns the object with this key, which stays parked."""
        if self._blocks[key] is not self._open_block:
            self._open_block = self._blocks[key]
            self._opened = pickle.loads(zlib.decompress(self._open_block))
        return pickle.loads(self._opened[key])

    def unpark(self, key: Hashable) -> Any:
        """Removes the object with this key and returns it, or returns None."""
        if key not in self._blocks:
            return None
        found = self.look_at(key)
        del self._blocks[key]
        return found
