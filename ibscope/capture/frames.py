"""Packets in bulk, on their way to a file or a port."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record


class Frame(NamedTuple):
    data: bytes
    time_ns: int
    length: int  # on the wire
    interface: int = 0


class Frames(NamedTuple):
    """Packets and a table with the columns of constants.py. In sending, INTERFACE is the side: 0 or 1."""

    data: bytearray
    table: NDArray[np.int64]

    def each(self) -> Iterator[Frame]:
        for row in self.table.tolist():
            packet = bytes(self.data[row[record.START] : row[record.START] + row[record.CAPTURED]])
            yield Frame(packet, row[record.TIME], row[record.LENGTH], row[record.INTERFACE])


def empty_table(rows: int, link: int) -> NDArray[np.int64]:
    table = np.zeros((rows, record.WIDTH), np.int64)
    table[:, record.LINK], table[:, record.ERF] = link, -1
    return table


def gathered(frames: Sequence[Frame], link: int) -> Frames:
    table = empty_table(len(frames), link)
    packets, times, lengths, interfaces = zip(*frames, strict=True) if frames else ((), (), (), ())
    table[:, record.CAPTURED] = list(map(len, packets))
    table[:, record.START] = np.cumsum(table[:, record.CAPTURED]) - table[:, record.CAPTURED]
    table[:, record.TIME], table[:, record.LENGTH], table[:, record.INTERFACE] = times, lengths, interfaces
    return Frames(bytearray().join(packets), table)
