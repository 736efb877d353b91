"""Packets in bulk, on their way to a file or a port."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as slot


class Frame(NamedTuple):
    data: bytes
    time_ns: int
    length: int  # on the wire
    interface: int = 0


class Frames(NamedTuple):
    """The table has the columns of slots.py. When sending, INTERFACE is the side that sends: 0 or 1."""

    data: bytearray
    table: NDArray[np.int64]

    def each(self) -> Iterator[Frame]:
        for row in self.table.tolist():
            packet = bytes(self.data[row[slot.START] : row[slot.START] + row[slot.CAPTURED]])
            yield Frame(packet, row[slot.TIME], row[slot.LENGTH], row[slot.INTERFACE])


def empty_table(rows: int, link: int) -> NDArray[np.int64]:
    table = np.zeros((rows, slot.WIDTH), np.int64)
    table[:, slot.LINK], table[:, slot.ERF] = link, -1
    return table


def gathered(frames: Sequence[Frame], link: int) -> Frames:
    table = empty_table(len(frames), link)
    packets, times, lengths, interfaces = zip(*frames, strict=True) if frames else ((), (), (), ())
    table[:, slot.CAPTURED] = list(map(len, packets))
    table[:, slot.START] = np.cumsum(table[:, slot.CAPTURED]) - table[:, slot.CAPTURED]
    table[:, slot.TIME], table[:, slot.LENGTH], table[:, slot.INTERFACE] = times, lengths, interfaces
    return Frames(bytearray().join(packets), table)
