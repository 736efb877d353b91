"""A file that gives every pass the same bytes, though a sniffer may still be writing it."""

import io
import os
from typing import Any, BinaryIO, cast

from ibscope.errors import CaptureError

_HEAD_BYTES = 4096


class Pinned(os.PathLike[str]):
    """A path whose file ends where it did when it was first opened."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.fspath(path)
        self._first: tuple[int, bytes] | None = None  # its size and its first bytes

    def __fspath__(self) -> str:
        return self._path

    def open(self) -> BinaryIO:
        file = _Prefix(self._path)
        try:
            size, head = os.fstat(file.fileno()).st_size, os.pread(file.fileno(), _HEAD_BYTES, 0)
            self._first = self._first or (size, head)
            file.end = self._first[0]
            if size < file.end or not head.startswith(self._first[1]):
                raise CaptureError(f"{self._path}: was overwritten while it was being read; read a copy")
        except BaseException:
            file.close()
            raise
        return cast(BinaryIO, file)


class _Prefix(io.FileIO):
    end = 0

    def readinto(self, buffer: Any) -> int | None:
        return super().readinto(memoryview(buffer)[: max(self.end - self.tell(), 0)])

    def read(self, size: int | None = -1, /) -> bytes:
        left = max(self.end - self.tell(), 0)
        return super().read(left if size is None or size < 0 else min(size, left))
