"""The most recent packets of a stream."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ibscope.capture import constants as record
from ibscope.capture.reader import Records

_CHUNK_OVERHEAD = 1024  # Python's own objects, which outweigh the packets of a quiet port


def weight(records: Records) -> int:
    return len(records.data) + records.table.nbytes + _CHUNK_OVERHEAD


def last_ns(records: Records) -> int:
    return int(records.table[-1, record.TIME])


def as_a_capture(chunks: Iterable[Records]) -> Iterator[Records]:
    """Yield the chunks with the numbers and the origin that they would have in a file of their own."""
    number, origin = 1, None
    for records in chunks:
        origin = int(records.table[0, record.TIME]) if origin is None else origin
        yield replace(records, place=replace(records.place, first_number=number, origin_ns=origin))
        number += len(records)


class Ring:
    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self.chunks: deque[Records] = deque()
        self._bytes = 0

    def add(self, records: Records) -> None:
        # The reader's table is a view of a far larger one.
        self.chunks.append(replace(records, table=records.table.copy()))
        self._bytes += weight(records)
        while self._bytes > self.most_bytes and len(self.chunks) > 1:
            self._bytes -= weight(self.chunks.popleft())

    def newest(self, most_bytes: int, since_ns: int) -> list[Records]:
        """Return the chunks that end after this time, as far as they fit, oldest first."""
        found = []
        for records in reversed(self.chunks):
            most_bytes -= weight(records)
            if most_bytes < 0 or last_ns(records) < since_ns:
                break
            found.append(records)
        return found[::-1]
