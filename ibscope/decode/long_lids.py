"""Assembles the 24-bit LIDs of Omni-Path's 16B header.

The header scatters their bits, and a frame's facts can only point at whole bytes.
"""

from dataclasses import replace

import numpy as np

from ibscope.capture.reader import Records
from ibscope.decode import constants as slot
from ibscope.decode import gather
from ibscope.decode.batch import Batch, Indexes, Numbers, Table


def _lids(data: bytearray, headers: Indexes, word: int) -> Numbers:
    """Returns a LID of each header. `word` is 0 for the source and 4 for the destination."""
    top = gather.numbers(data, headers, 72 if word else 76, 4) << np.uint64(20)
    high = gather.numbers(data, headers, 8 * word + 20, 4) << np.uint64(16)
    middle = gather.numbers(data, headers, 8 * word + 8, 8) << np.uint64(8)
    lids: Numbers = top | high | middle | gather.numbers(data, headers, 8 * word, 8)
    return lids


def long_lids(batch: Batch, found: Indexes, word: int) -> Numbers:
    return _lids(batch.data, batch.spans[found, slot.START], word)


def with_long_lids(records: Records, facts: Table) -> Records:
    """Copies the LIDs behind the records' bytes. The scanner left the facts pointing at their header."""
    rows = np.flatnonzero(facts[:, slot.ADDRESS] == slot.LONG_LID)
    source, destination = (_lids(records.data, facts[rows, slot.SOURCE], word) for word in (0, 4))
    facts[rows, slot.SOURCE] = len(records.data) + 8 * np.arange(len(rows)) + 2
    facts[rows, slot.DESTINATION] = facts[rows, slot.SOURCE] + slot.LONG_LID
    both = source << np.uint64(24) | destination
    return replace(records, data=records.data + both.astype(">u8").tobytes())
