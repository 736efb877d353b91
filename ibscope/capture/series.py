"""A recording's output: one file, or a numbered series of which only the newest may be kept."""

import contextlib
import os
import re
from collections import deque
from dataclasses import replace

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


class Series(contextlib.ExitStack):
    """Writes files of at most `file_bytes` each before compression, but at least one packet.

    Before it writes numbered files, the caller removes those that `earlier_run` returns.
    """

    def __init__(self, wanted: Destination, file_bytes: int | None = None, keep: int | None = None) -> None:
        super().__init__()
        self.names: deque[str] = deque()
        self._wanted = wanted
        self._file_bytes = file_bytes
        self._keep = keep
        self._begun = 0
        self._begin_file()

    def _begin_file(self) -> None:
        self.close()
        if len(self.names) == self._keep:
            Destination(self.names.popleft()).remove()
        self._begun += 1
        wanted = self._wanted
        if self._file_bytes:
            wanted = destination(_numbered(wanted.name, self._begun), CAPTURE)
        self.names.append(wanted.name)
        self._writer = self.enter_context(open_writer(wanted, keep_partial=True))
        self._used = _FILE_HEADER_BYTES

    def add(self, records: Records) -> None:
        if self._file_bytes:
            self._divide(records, self._file_bytes)
        else:
            self._writer.add_records(records)
        self._writer.flush()

    def add_drops(
        self, by_interface: int | None, by_system: int | None, span: tuple[int, int] | None
    ) -> None:
        """Record the whole run's drops in its last file, and its start and end if that is the only one."""
        self._writer.add_drops(by_interface, by_system, span if self._begun == 1 else None)

    def _divide(self, records: Records, file_bytes: int) -> None:
        table = records.table
        sizes = self._writer.sizes(table)
        while len(table):
            fitting = int(np.searchsorted(np.cumsum(sizes), file_bytes - self._used, side="right"))
            if not fitting and self._writer.count:
                self._begin_file()
                continue
            fitting = max(fitting, 1)
            self._writer.add_records(replace(records, table=table[:fitting]))
            self._used += int(sizes[:fitting].sum())
            table, sizes = table[fitting:], sizes[fitting:]
