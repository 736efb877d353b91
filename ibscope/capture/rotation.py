"""Reads the files that one sniffer wrote in turn as one capture."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ibscope.capture import constants as record
from ibscope.capture.reader import CHUNK_BYTES, Reader, Records
from ibscope.capture.source import Location, can_reopen, display_name, pinned
from ibscope.capture.spool import Spool, spooled
from ibscope.errors import DamagedCaptureError


class File:
    """A capture that can be read many times, alike each time, even if it grows or came through a pipe."""

    def __init__(self, location: Location) -> None:
        self.name = display_name(location)
        self.is_plain = can_reopen(location)
        self._location: Location | Spool = pinned(location) if self.is_plain else spooled(location)

    @property
    def location(self) -> Location:
        return self._location.rewound() if isinstance(self._location, Spool) else self._location


def series_name(files: Sequence[File]) -> str:
    return files[0].name + (f" (+{len(files) - 1})" if files[1:] else "")


class Rotation:
    """Reads several files as one, with frames counted on.

    Damage costs the rest of one file, and is raised after the last file.
    """

    is_verbatim = False

    def __init__(self, files: Sequence[File], chunk_bytes: int = CHUNK_BYTES) -> None:
        self.name = series_name(files)
        self.progress: float | None = None
        self.starts: list[int] = []  # the number of each file's first frame, once that file is opened
        self._files = files
        self._chunk_bytes = chunk_bytes

    def __iter__(self) -> Iterator[Records]:
        damage: DamagedCaptureError | None = None
        number, previous, origin = 1, record.NO_TIME, record.NO_TIME
        for done, file in enumerate(self._files):
            self.starts[done:] = [number]
            with Reader(file.location, self._chunk_bytes, file.name) as reader:
                try:
                    for records in reader:
                        start = records.place.origin_ns
                        origin = start if origin == record.NO_TIME else origin
                        place = replace(
                            records.place, first_number=number, previous_ns=previous, origin_ns=origin
                        )
                        number += len(records)
                        if (last := int(records.table[-1, record.TIME])) != record.NO_TIME:
                            previous = last
                        self.progress = (done + (reader.progress or 0)) / len(self._files)
                        yield replace(records, place=place)
                except DamagedCaptureError as error:
                    damage = damage or error
        if damage:
            raise damage

    def close(self) -> None:
        """Do nothing, since each file is closed once it is read."""
