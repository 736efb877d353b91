"""Message latencies by owner: exact while they are few, and then in steps of about 2%."""

from typing import Any

import numpy as np

from ibscope import limits
from ibscope.analysis.arrays import Integers

_VALUE_BITS = 38  # four and a half minutes
_KEPT_BITS = 6
_SHARES = (0.5, 0.9, 0.99, 1.0)


class Latencies:
    def __init__(self) -> None:
        self._exact: list[Any] = []  # keys: the owner above the nanoseconds
        self._exact_count = 0
        self._keys = self._counts = np.empty(0, np.int64)

    def add(self, owners: Integers, nanoseconds: Integers) -> None:
        keys = owners << _VALUE_BITS | np.minimum(nanoseconds, (1 << _VALUE_BITS) - 1)
        while len(keys):  # folded at exact counts, so that how they arrive changes nothing
            taken, keys = np.split(keys, [limits.EXACT_LATENCIES - self._exact_count])
            self._exact.append(taken)
            self._exact_count += len(taken)
            if self._exact_count == limits.EXACT_LATENCIES:
                self._fold()

    def _fold(self) -> None:
        for keys in self._exact:
            dropped = np.maximum(np.frexp(keys & (1 << _VALUE_BITS) - 1)[1] - _KEPT_BITS, 0).astype(np.int64)
            keys[:] = keys >> dropped << dropped | (1 << dropped) >> 1
        keys, counts = np.unique(np.concatenate(self._exact), return_counts=True)
        self._keys, positions = np.unique(np.concatenate([self._keys, keys]), return_inverse=True)
        self._counts = np.bincount(positions, np.concatenate([self._counts, counts])).astype(np.int64)
        self._exact, self._exact_count = [], 0

    def samples(self) -> tuple[Integers, Integers, Integers]:
        """Return three columns: owners, nanoseconds, and how many messages had that latency."""
        keys = np.concatenate([self._keys, *self._exact])
        counts = np.concatenate([self._counts, np.ones(self._exact_count, np.int64)])
        return keys >> _VALUE_BITS, keys & (1 << _VALUE_BITS) - 1, counts

    def percentiles(self, flow_of: Integers) -> dict[int, list[int]]:
        """Return each flow's 50th, 90th and 99th percentile by nearest rank, and its largest latency."""
        keys = np.concatenate([self._keys, *self._exact])
        keys = flow_of[keys >> _VALUE_BITS] << _VALUE_BITS | keys & (1 << _VALUE_BITS) - 1
        if len(self._keys):
            order = np.argsort(keys)
            keys, counts = (
                keys[order],
                np.concatenate([self._counts, np.ones(self._exact_count, np.int64)])[order],
            )
            ranks = np.cumsum(counts)
        else:
            keys.sort()
            ranks = np.arange(1, len(keys) + 1)
        lasts = np.flatnonzero(np.diff(keys >> _VALUE_BITS, append=-1))
        totals = np.diff(ranks[lasts], prepend=0)
        wanted = (ranks[lasts] - totals)[:, None] + np.ceil(totals[:, None] * np.array(_SHARES)).astype(
            np.int64
        )
        values = keys[np.searchsorted(ranks, wanted)] & (1 << _VALUE_BITS) - 1
        return dict(zip((keys[lasts] >> _VALUE_BITS).tolist(), values.tolist(), strict=True))
