"""Random access to the records of a capture of any size. It keeps only where each chunk lies."""

import contextlib
import os
import time
import weakref
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace

from ibscope import units
from ibscope.capture import constants as record
from ibscope.capture.formats import Format
from ibscope.capture.live.growing import GrowingFile
from ibscope.capture.live.stream import Live
from ibscope.capture.reader import CHUNK_BYTES, Place, Reader, Records, reread
from ibscope.capture.rotation import Rotation
from ibscope.capture.source import Location, can_reopen, open_binary
from ibscope.capture.spool import Spool
from ibscope.capture.walker import with_room
from ibscope.errors import CaptureError

SMALL_CHUNK_BYTES = 256 << 10  # so that a screen of scattered frames is scanned at once
WAIT_SECONDS = 0.02
_WIDTH = 6


class Store:
    """A capture's chunks. One thread runs `fill`; others may read what it has taken in so far."""

    def __init__(
        self,
        location: Location | Live | Rotation,
        chunk_bytes: int = SMALL_CHUNK_BYTES,
        most_bytes: int | None = None,
        name: str = "",
    ) -> None:
        """Open the input. All but a plain file is copied to a temporary file, up to `most_bytes`."""
        self.is_complete = False
        self.progress: float | None = None
        self.live = location if isinstance(location, Live) else None
        self._most_bytes = most_bytes
        self._firsts = array("q", [1])  # each chunk's first frame, and then the next one's
        self._places = array("q")  # not objects: a live source gives twenty chunks a second
        self._formats: list[Format] = []
        self._reader: Reader | Rotation = (
            location if isinstance(location, Rotation) else Reader(location, chunk_bytes, name)  # type: ignore[arg-type]
        )
        self.name = self._reader.name
        source: Location = self.name if isinstance(location, GrowingFile) else location  # type: ignore[assignment]
        self.path = self.name if can_reopen(source) else None
        is_pipe = isinstance(self._reader, Reader) and self._reader.source.is_pipe
        # The packets from a port or a pipe exist nowhere else, and are lost with this store.
        self.is_only_copy = not self.path and (self.live is not None or is_pipe)
        cleanup = contextlib.ExitStack()
        weakref.finalize(self, cleanup.close)
        self._original = open_binary(source, cleanup) if self.path else None
        self._size = os.fstat(self._original.fileno()).st_size if self._original else 0
        self._spool = None if self._original and self._reader.is_verbatim else Spool()

    @property
    def count(self) -> int:
        return self._firsts[-1] - 1

    @property
    def chunk_count(self) -> int:
        return len(self._firsts) - 1

    def fill(self) -> Iterator[None]:
        try:
            for records in self._reader:
                self._add(records)
                self.progress = self._reader.progress
                yield
                if self._spool and self._most_bytes and self._spool.size >= self._most_bytes:
                    raise CaptureError(
                        f"{self.name}: stopped at {units.size(self._spool.size)}, the live_limit; "
                        "`ibscope capture` records for longer"
                    )
        finally:
            self._reader.close()
            if self.live:
                self.live.close()
            self.is_complete = True

    def _add(self, records: Records) -> None:
        place = records.place
        stored_at = (
            self._spool.append(memoryview(records.data)[: place.size]) if self._spool else place.offset
        )
        if self._formats[-1:] != [place.format]:
            self._formats.append(place.format)
        times = place.previous_ns, place.origin_ns
        self._places.extend((stored_at, place.offset, place.size, len(self._formats) - 1, *times))
        self._firsts.append(place.first_number + len(records))
        self._size = max(self._size, 0 if self._spool else place.offset + place.size)

    def first_number(self, chunk: int) -> int:
        return self._firsts[chunk]

    def chunk_of(self, number: int) -> int:
        return bisect_right(self._firsts, number) - 1

    def _place(self, chunk: int) -> tuple[int, Place]:
        stored_at, offset, size, format, previous, origin = self._places[
            chunk * _WIDTH : (chunk + 1) * _WIDTH
        ]
        return stored_at, Place(offset, size, self._formats[format], self._firsts[chunk], previous, origin)

    def run_end(self, first: int, stop: int) -> int:
        """Return how far toward `stop` the chunks from `first` can be read as one."""
        _, start = self._place(first)
        end, offset = first + 1, start.offset + start.size
        while end < stop and self._firsts[end + 1] - start.first_number <= record.ROWS_PER_CHUNK:
            _, place = self._place(end)
            is_sequel = (place.offset, place.origin_ns) == (offset, start.origin_ns)
            if not is_sequel or offset + place.size - start.offset > CHUNK_BYTES:
                break
            end, offset = end + 1, offset + place.size
        return end

    def read(self, first: int, stop: int | None = None) -> Records:
        """Read a chunk, or a run of chunks. If a new section starts in the run, read only its first."""
        stop = stop or first + 1
        (stored_at, place), (_, last) = self._place(first), self._place(stop - 1)
        place = replace(place, size=last.offset + last.size - place.offset)
        file = self._spool or self._original
        assert file is not None
        data = with_room(bytearray(), place.size)
        try:
            del data[os.preadv(file.fileno(), [data], stored_at) :]
        except OSError as error:
            raise CaptureError(f"{self.name}: {error.strerror}") from None
        records = reread(place, data)
        if len(records) != self._firsts[stop] - place.first_number:
            if stop > first + 1:
                return self.read(first)
            raise CaptureError(f"{self.name}: the file was cut or changed after it was opened")
        return records

    def __iter__(self) -> Iterator[Records]:
        """Yield the chunks one by one, waiting for those that are still to come."""
        chunk = 0
        while not self.is_complete or chunk < self.chunk_count:
            if chunk < self.chunk_count:
                yield self.read(chunk)
                chunk += 1
            else:
                time.sleep(WAIT_SECONDS)

    def change(self) -> str | None:
        """Return what has happened to the file since it was read: it was `cut`, `deleted`, or has `grown`."""
        if not self._original:
            return None
        status = os.fstat(self._original.fileno())
        if status.st_size < self._size:
            return "cut"
        if not status.st_nlink:
            return "deleted"
        return "grown" if status.st_size > self._size and self.is_complete and not self.live else None
