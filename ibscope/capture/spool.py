"""A nameless temporary file, for input that must be read again but came through a pipe or a decompressor."""

import contextlib
import os
import weakref
from typing import BinaryIO

from ibscope import limits
from ibscope.capture.source import Location, open_binary
from ibscope.errors import CaptureError

_PIECE_BYTES = 2 << 20


class Spool:
    def __init__(self) -> None:
        self.size = 0
        import tempfile  # slow to import, and most runs never spool

        try:
            self._file = tempfile.TemporaryFile(prefix="ibscope-", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise _failed(error) from None
        weakref.finalize(self, self._file.close)  # so that threads which share one need not agree on the end

    def append(self, data: bytes | bytearray | memoryview) -> int:
        """Add the data at the end, and return the offset at which it starts."""
        return self.write(data, self.size)

    def write(self, data: bytes | bytearray | memoryview, start: int) -> int:
        if start + len(data) > limits.SPOOL_BYTES:
            raise CaptureError(
                f"more than {limits.SPOOL_BYTES >> 30} GiB would have to be kept in a temporary file; "
                "save the capture as a plain file first"
            )
        try:
            written = 0
            while written < len(data):
                written += os.pwrite(self.fileno(), data[written:], start + written)
        except OSError as error:
            raise _failed(error) from None
        self.size = max(self.size, start + len(data))
        return start

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.fileno(), size, offset)

    def read_into(self, buffer: memoryview, offset: int) -> int:
        return os.preadv(self.fileno(), [buffer], offset)

    def rewound(self) -> BinaryIO:
        self._file.seek(0)
        return self._file

    def fileno(self) -> int:
        return self._file.fileno()

    def close(self) -> None:
        self._file.close()


def spooled(location: Location) -> Spool:
    """Copy all that a stream has to give into a new spool."""
    spool = Spool()
    with contextlib.ExitStack() as cleanup:
        stream = open_binary(location, cleanup)
        while data := stream.read(_PIECE_BYTES):
            spool.append(data)
    return spool


def _failed(error: OSError) -> CaptureError:
    return CaptureError(f"cannot write a temporary file: {error.strerror}; set TMPDIR to a folder with room")
