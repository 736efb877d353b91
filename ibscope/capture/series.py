"""A recording's output: one file, or a numbered series of which only the newest may be kept."""

import contextlib
import os
import re
import time
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from ibscope.capture.destination import Destination, destination
from ibscope.capture.kinds import CAPTURE, COMPRESSIONS
from ibscope.capture.reader import Records
from ibscope.capture.writer import open_writer
from ibscope.errors import CaptureError

_FILE_HEADER_BYTES = 212  # at most, with an interface's name and the closing drop counts


def _around_number(location: str) -> tuple[str, str]:
    """Return the parts of a name around its number: job.pcap.gz gives job- and .pcap.gz."""
    stem, suffix = os.path.splitext(location)
    if suffix.lower() in COMPRESSIONS:
        stem, inner = os.path.splitext(stem)
        suffix = inner + suffix
    return f"{stem}-", suffix


def _numbered(location: str, number: int) -> str:
    return f"{number:05}".join(_around_number(location))


def earlier_run(location: str, force: bool) -> list[Destination]:
    """Return an earlier run's files, for removal. Without `force`, fail if there are any."""
    if location == "-" or (os.path.exists(location) and not os.path.isfile(location)):
        raise CaptureError(f"{location}: a series of files needs the name of a regular file")
    folder, name = os.path.split(location)
    before, after = map(re.escape, _around_number(name))
    pattern, found = re.compile(rf"{before}(\d{{5,}}){after}((\.\d+)?\.partial)?"), []
    with contextlib.suppress(OSError):  # writing there will say what is wrong
        found = [match for each in sorted(os.listdir(folder or ".")) if (match := pattern.fullmatch(each))]
    paths = [os.path.join(folder, match[0]) for match in found]
    for path, match in zip(paths, found, strict=True):
        if match[2] or len(match[1]) > 5:  # a longer number may well be a date
            what = "is an unfinished file of another run" if match[2] else "would pass for a file of this run"
            raise CaptureError(f"{path}: {what}; move it away, or choose another name")
    destination(_numbered(location, 1), CAPTURE, force=True)
    if paths and not force:
        raise CaptureError(
            f"{paths[0]}{f' to {paths[-1]}' * (len(paths) > 1)}: left by an earlier run;"
            " choose another name, or have --force remove that run"
        )
    return [Destination(path) for path in paths]


@dataclass(frozen=True)
class Limits:
    """When a recording begins its next file, and when it ends. Sizes are before compression."""

    file_bytes: int | None = None
    file_ns: int | None = None
    kept_files: int | None = None
    most_files: int | None = None
    most_bytes: int | None = None  # of the only file

    @property
    def is_numbered(self) -> bool:
        return bool(self.file_bytes or self.file_ns)


class Series(contextlib.ExitStack):
    """Writes files within their limits, but at least one packet to a file that is limited in size.

    Before it writes numbered files, the caller removes those that `earlier_run` returns.
    """

    def __init__(self, wanted: Destination, limits: Limits | None = None) -> None:
        super().__init__()
        self.names: deque[str] = deque()
        self.is_full = False  # It takes no more packets.
        self._wanted = wanted
        self._limits = limits or Limits()
        self._begun = 0
        self._begin_file()

    def _begin_file(self) -> None:
        limits = self._limits
        if self._begun == (limits.most_files if limits.is_numbered else 1):
            self.is_full = True
            return
        self.close()
        if len(self.names) == limits.kept_files:
            Destination(self.names.popleft()).remove()
        self._begun += 1
        wanted = self._wanted
        if limits.is_numbered:
            wanted = destination(_numbered(wanted.name, self._begun), CAPTURE)
        self.names.append(wanted.name)
        self._writer = self.enter_context(open_writer(wanted, keep_partial=True))
        self._used, self._began_ns = _FILE_HEADER_BYTES, time.monotonic_ns()

    def keep_time(self) -> None:
        """Begin the next file if this one's time is up, whether or not it has packets."""
        if self._limits.file_ns and time.monotonic_ns() - self._began_ns >= self._limits.file_ns:
            self._begin_file()

    def add(self, records: Records) -> int:
        """Write the records until the series is full, and return how many were written."""
        table, written = records.table, 0
        room = self._limits.file_bytes or self._limits.most_bytes
        sizes = self._writer.sizes(table) if room else np.zeros(0, np.int64)
        while written < len(table) and not self.is_full:
            fitting = (
                int(np.searchsorted(np.cumsum(sizes), room - self._used, "right")) if room else len(table)
            )
            if not fitting and self._writer.count:
                self._begin_file()
                continue
            fitting = max(fitting, 1)
            self._writer.add_records(replace(records, table=table[written : written + fitting]))
            self._used += int(sizes[:fitting].sum())
            written, sizes = written + fitting, sizes[fitting:]
        self._writer.flush()
        return written

    def add_drops(
        self, by_interface: int | None, by_system: int | None, span: tuple[int, int] | None
    ) -> None:
        """Record the whole run's drops in its last file, and its start and end if that is the only one."""
        self._writer.add_drops(by_interface, by_system, span if self._begun == 1 else None)
