"""A capture's bytes, from a file, a pipe or stdin, decompressed as needed."""

import contextlib
import fcntl
import io
import os
import select
import stat
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, BinaryIO, Protocol, TypeAlias

from ibscope.capture.pinned import Pinned
from ibscope.errors import CaptureError

Location: TypeAlias = str | os.PathLike[str] | BinaryIO

_MAGICS = {
    b"\x1f\x8b\x08": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",
    b"\xfd7zXZ\0": "xz",
    b"BZh": "bzip2",
    b"\x04\x22\x4d\x18": "lz4",
}
_PIPE_PATIENCE_SECONDS = 0.02


class SourceFailure(Exception):
    """Reading failed here; every byte before it was delivered."""


class Readable(Protocol):
    def fill(self, buffer: memoryview, /) -> int:
        """Store the next bytes and return their count; 0 at the end."""


def codec(compression: str) -> Any:
    """Return the module, with an `open`, for a compression."""
    zstd = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    return import_module(
        {"gzip": "gzip", "xz": "lzma", "zstd": zstd, "bzip2": "bz2", "lz4": "lz4.frame"}[compression]
    )


def display_name(location: Location) -> str:
    if not isinstance(location, str | os.PathLike):
        name = getattr(location, "name", None)
        return name if isinstance(name, str) else "stream"
    return "standard input" if location == "-" else os.fspath(location)


def can_reopen(location: Location) -> bool:
    """Return whether an input can be read again, which standard input, a stream or a pipe cannot."""
    if not isinstance(location, str | os.PathLike) or location == "-":
        return False
    return os.path.isfile(location) or os.path.isdir(location) or not os.path.exists(location)


def pinned(location: Location) -> Location:
    """Return the location so that every pass over a growing file ends at the same byte."""
    is_path = isinstance(location, str | os.PathLike) and not isinstance(location, Pinned)
    return Pinned(location) if is_path and can_reopen(location) else location  # type: ignore[arg-type]


def open_binary(location: Location, cleanup: contextlib.ExitStack) -> BinaryIO:
    if isinstance(location, io.TextIOBase):
        raise CaptureError(f"{display_name(location)}: is open as text; open it with mode 'rb'")
    if not isinstance(location, str | os.PathLike):
        return location
    try:
        if isinstance(location, Pinned):
            return cleanup.enter_context(location.open())
        if location != "-":
            return cleanup.enter_context(open(location, "rb", buffering=0))
        if os.isatty(0):
            raise CaptureError("standard input is a terminal; pipe a capture into it, or name a file")
        return cleanup.enter_context(open(0, "rb", buffering=0, closefd=False))
    except IsADirectoryError:
        raise CaptureError(f"{display_name(location)}: is a directory, not a capture file") from None
    except OSError as error:
        raise CaptureError(f"{display_name(location)}: {error.strerror}") from None


class Rewound(io.RawIOBase):
    """A stream with the bytes that were read to identify it put back."""

    def __init__(self, head: bytes, read: Callable[[memoryview], int]) -> None:
        self._head = head
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._head:
            return self._read(buffer)
        count = min(len(buffer), len(self._head))
        buffer[:count], self._head = self._head[:count], self._head[count:]
        return count


class Source:
    def __init__(self, location: Location, name: str | None = None) -> None:
        self.name = name or display_name(location)
        self.compression: str | None = None
        self.size: int | None = None
        self._cleanup = contextlib.ExitStack()
        self._file = open_binary(location, self._cleanup)
        self._pipe: int | None = None
        self._failure: str | None = None
        self._is_live: bool = getattr(self._file, "is_live", False)
        self._inspect_descriptor()
        self._read = getattr(self._file, "readinto1", None) or self._file.readinto  # type: ignore[attr-defined]
        self._unwrap()

    def _inspect_descriptor(self) -> None:
        with contextlib.suppress(OSError, AttributeError):
            status = os.fstat(self._file.fileno())
            if stat.S_ISREG(status.st_mode):
                self.size = status.st_size
            else:
                self._pipe = self._file.fileno()
                fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, 1 << 20)  # fewer, larger reads

    def _unwrap(self) -> None:
        head = bytearray(6)
        count = 0
        try:
            while count < len(head) and (more := self._read(memoryview(head)[count:])):
                count += more
        except OSError as error:
            self.close()
            raise CaptureError(f"{self.name}: {error.strerror or error}") from None
        stream = Rewound(bytes(head[:count]), self._read)
        self._read = stream.readinto
        self.compression = next((name for magic, name in _MAGICS.items() if head.startswith(magic)), None)
        if self.compression:
            module = codec(self.compression)
            # What `zstd --long=31` writes is refused unless asked for.
            options = (
                {"options": {module.DecompressionParameter.window_log_max: 31}}
                if self.compression == "zstd"
                else {}
            )
            # Its own readinto1, in newer Pythons, loses what it had buffered when it meets damage.
            unpacked = self._cleanup.enter_context(module.open(stream, **options))
            self._read = partial(io.BufferedIOBase.readinto1, unpacked)

    @property
    def is_pipe(self) -> bool:
        return self._pipe is not None

    @property
    def progress(self) -> float | None:
        """The share of the file that was read; None for a pipe."""
        return min(self._file.tell() / self.size, 1.0) if self.size else None

    def fill(self, buffer: memoryview) -> int:
        """Fills the buffer, but gives up early on a quiet pipe so that live packets show at once."""
        count = 0
        while count < len(buffer) and self._failure is None:
            if (
                count
                and self._pipe is not None
                and not select.select([self._pipe], [], [], _PIPE_PATIENCE_SECONDS)[0]
            ):
                break
            try:
                more = self._read(buffer[count:])
            except EOFError:
                self._failure = f"the {self.compression} data is cut short"
            except MemoryError:
                self._failure = f"there is not enough memory for the {self.compression} data's window"
            except Exception as error:  # each decompressor has an error class of its own
                reason = getattr(error, "strerror", None)
                self._failure = reason or f"the {self.compression} data is corrupt ({error})"
            else:
                if not more:
                    break
                count += more
                if self._is_live:
                    break
        if not count and self._failure:
            raise SourceFailure(self._failure)
        return count

    def close(self) -> None:
        self._cleanup.close()
