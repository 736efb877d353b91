"""Random access to a capture's decoded frames.

The index keeps nothing per packet. A frame is shown by reading its chunk again and repeating the scan,
from the journal of TCP and upper-layer state that the first scan left.
"""

from array import array
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from ibscope.capture.spool import Spool
from ibscope.capture.store import Store
from ibscope.decode.batch import Batch
from ibscope.decode.decode_as import PortRules
from ibscope.decode.decoder import Decoder

_CACHED_CHUNKS = 16
_LONGEST_RUN = 64


class CaptureIndex:
    """Finds a capture's frames by number. One thread runs `build`; others may read what is indexed so far."""

    def __init__(self, store: Store, rules: PortRules) -> None:
        self.store = store
        self.is_complete = False
        self._rules = rules
        self._journals: Spool | None = None
        self._journal_edges = array("q", [0])
        self.batch = lru_cache(_CACHED_CHUNKS)(self.scan)

    @property
    def chunk_count(self) -> int:
        return len(self._journal_edges) - 1

    @property
    def count(self) -> int:
        return self.store.first_number(self.chunk_count) - 1

    def build(self) -> Iterator[None]:
        decoder = Decoder(self._rules, keeps_journal=True)
        try:
            for _ in decoder.batches(self.store):
                if decoder.journal:
                    self._journals = self._journals or Spool()
                    self._journals.append(decoder.journal)
                self._journal_edges.append(self._journal_edges[-1] + len(decoder.journal))
                yield
        finally:
            self.is_complete = True

    def scan(self, chunk: int) -> Batch:
        """Reads and decodes a chunk anew. `batch` is the cached form of this method."""
        start, end = self._journal_edges[chunk : chunk + 2]
        journal = self._journals.read(start, end - start) if self._journals else b""
        return Decoder(self._rules, journal=journal).decode(self.store.read(chunk))

    def frame(self, number: int) -> tuple[Batch, int]:
        """Returns the batch that holds a frame, and the frame's row in it."""
        chunk = self.store.chunk_of(number)
        return self.batch(chunk), number - self.store.first_number(chunk)

    def frames(self, numbers: Any) -> Iterator[Batch]:
        """Yields batches of just these frames. Their numbers must ascend."""
        numbers = np.asarray(numbers, np.int64)
        while len(numbers):
            batch, _ = self.frame(int(numbers[0]))
            taken = int(np.searchsorted(numbers, batch.numbers[-1], "right"))
            yield batch.take(numbers[:taken] - batch.numbers[0])
            numbers = numbers[taken:]

    def sweep(self) -> Iterator[Batch | None]:
        """Yields every frame, in batches as large as can be, and None while the next is not indexed yet."""
        chunk, decoder = 0, Decoder(self._rules)
        while not self.is_complete or chunk < self.chunk_count:
            if chunk == self.chunk_count:
                yield None
                continue
            stop = self.store.run_end(chunk, min(self.chunk_count, chunk + _LONGEST_RUN))
            batch = decoder.decode(self.store.read(chunk, stop))
            chunk = self.store.chunk_of(int(batch.numbers[-1])) + 1
            yield batch
