"""The faults of the capture itself, which the endpoints never notice."""

import random
from collections.abc import Iterable, Iterator

import numpy as np

from ibscope.capture import constants as record
from ibscope.capture.frames import Frames
from ibscope.traffic.scenario.schema import Sniffer


def sniffed(batches: Iterable[Frames], sniffer: Sniffer, seed: int) -> Iterator[Frames]:
    chance, passed = random.Random(f"sniffer {seed}"), 0
    share = (1 - sniffer.drop) / sniffer.sample
    for data, table in batches:
        numbers = np.arange(passed + 1, passed + len(table) + 1)
        passed += len(table)
        kept = np.ones(len(table), bool)
        if share < 1:  # a word for each frame, so that the size of a batch changes nothing
            kept &= np.frombuffer(chance.randbytes(4 * len(table)), "<u4") < share * 2**32
        for low, high in sniffer.miss or ():
            kept &= (numbers < low) | (numbers > high)
        if sniffer.side != "both":
            kept &= table[:, record.INTERFACE] == (sniffer.side == "b")
        table = np.repeat(table, kept * (1 + sniffer.duplicate), axis=0)
        if sniffer.snaplen:
            table[:, record.CAPTURED] = np.minimum(table[:, record.CAPTURED], sniffer.snaplen)
        yield Frames(data, table)
