"""Decides whether the fields of a packet with a bad CRC can be believed.

A bad CRC among good ones means that a bit changed, perhaps in the PSN, the QP number or the P_Key. If nearly
all of a direction's CRCs are bad, the checksum itself is wrong or was not recorded, and the fields are right.
"""

from typing import Any

import numpy as np

from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.directions import DirectionTable

_BAD_FOR_EACH_GOOD = 4


class Trust:
    """Counts each direction's good and bad CRCs, from the first block that has a bad one."""

    def __init__(self) -> None:
        self.has_damage = False
        self._good, self._bad = np.zeros((2, 1), np.int64)

    def mark_untrusted(self, steps: Any, table: DirectionTable) -> None:
        """Set UNTRUSTED on each damaged step of a block whose direction is not damaged throughout."""
        if not self.has_damage:
            return
        directions = steps["direction"]
        is_bad = steps["flags"] & (state.CORRUPT | state.BAD_VCRC) != 0
        self._good = _added(self._good, directions[~is_bad], table.count)
        self._bad = _added(self._bad, directions[is_bad], table.count)
        is_systematic = self._bad > np.maximum(_BAD_FOR_EACH_GOOD * self._good, 1)
        steps["flags"][is_bad & ~is_systematic[directions]] |= state.UNTRUSTED


def _added(counts: Any, directions: Any, size: int) -> Any:
    total = np.bincount(directions, minlength=size)
    total[: len(counts)] += counts
    return total
