"""Output files that appear whole or not at all."""

import contextlib
import fcntl
import os
import re
import stat
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ibscope.capture.destination import Destination
from ibscope.capture.kinds import COMPRESSIONS
from ibscope.capture.source import codec
from ibscope.errors import CaptureError

_OWN_FILES = "/proc/self/fd"


class NothingRecorded(CaptureError):
    """No packet was recorded. Raised while an output is open, this discards even a partial file."""


def _create(path: Path, mode: int) -> BinaryIO:
    return open(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode), "wb")


def _open_nameless(folder: Path, mode: int) -> BinaryIO | None:
    """Open a file that not even a kill leaves behind. Return None where, as on NFS, there are none."""
    with contextlib.suppress(OSError, AttributeError):
        if os.path.isdir(_OWN_FILES):
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode), "wb")
    return None


@contextlib.contextmanager
def _unseen_until_whole(target: Path, mode: int) -> Iterator[BinaryIO]:
    prefix = f".ibscope-{zlib.crc32(os.fsencode(target.name)):08x}-"  # the name itself may be too long
    hidden = target.with_name(f"{prefix}{os.urandom(6).hex()}.partial")
    if not (nameless := _open_nameless(target.parent, mode)):
        with contextlib.suppress(OSError):
            for left_by_a_kill in target.parent.glob(f"{prefix}*.partial"):
                left_by_a_kill.unlink()
    try:
        with nameless or _create(hidden, mode) as stream:
            yield stream
            if nameless:
                # Only with a src_dir_fd, which an absolute path ignores, does Python follow the link.
                os.link(f"{_OWN_FILES}/{stream.fileno()}", hidden, src_dir_fd=stream.fileno())
        hidden.replace(target)
    finally:
        with contextlib.suppress(OSError):
            hidden.unlink()


def unfinished_files(name: str | os.PathLike[str]) -> list[Path]:
    """Return the partial files of interrupted recordings to this name. Fail if one is still running."""
    target = Path(os.path.realpath(name))
    pattern, found = re.compile(rf"{re.escape(target.name)}(\.\d+)?\.partial"), []
    for path in sorted(target.parent.glob("*.partial")):
        if pattern.fullmatch(path.name) and path.is_file():
            with contextlib.suppress(OSError), path.open("rb") as earlier:
                if not _lock(earlier, fcntl.LOCK_SH):
                    raise CaptureError(f"{target}: another capture is being written to it")
            found.append(path)
    return found


@contextlib.contextmanager
def _partial_until_whole(target: Path, mode: int) -> Iterator[BinaryIO]:
    unfinished_files(target)
    partial, number = target.with_name(f"{target.name}.partial"), 1
    while os.path.lexists(partial):
        number += 1
        partial = target.with_name(f"{target.name}.{number}.partial")
    stream = _create(partial, mode)
    try:
        with stream:
            _lock(stream, fcntl.LOCK_EX)
            yield stream
    except BaseException as error:
        if partial.is_file() and (isinstance(error, NothingRecorded) or not partial.stat().st_size):
            partial.unlink()
        elif isinstance(error, OSError):
            error.strerror = f"{error.strerror}; what was recorded until then is in {partial}"
        raise
    partial.replace(target)


def _lock(stream: BinaryIO, kind: int) -> bool:
    """Lock the file. Return False only if another process is known to hold it."""
    try:
        fcntl.flock(stream, kind | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


@contextlib.contextmanager
def _replace_on_success(wanted: Destination, keep_partial: bool) -> Iterator[BinaryIO]:
    path = Path(wanted)
    if path.exists() and not path.is_file():  # a pipe or device must not be replaced
        with path.open("wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    folder = target.parent.stat()
    widest = wanted.widest_mode(folder.st_gid if folder.st_mode & stat.S_ISGID else os.getegid())
    earlier = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    mode = widest & (0o666 if earlier is None else earlier)
    with (_partial_until_whole if keep_partial else _unseen_until_whole)(target, mode) as stream:
        if earlier is not None:  # the umask is only for new files
            with contextlib.suppress(OSError):  # some file systems have no modes
                os.fchmod(stream.fileno(), mode)
        wanted.narrow(stream.fileno())  # in case the file system gave it another group
        yield stream


@contextlib.contextmanager
def open_output(wanted: Destination, *, keep_partial: bool = False) -> Iterator[BinaryIO]:
    """Open an output. `-` is standard output; a name that ends in .gz, .zst or .xz is compressed.

    `keep_partial` is for what cannot be made again: it grows as NAME.partial, which a failure leaves.
    """
    if wanted.name == "-":
        if sys.stdout.isatty():
            raise CaptureError("will not write a binary capture to the terminal; redirect it or name a file")
        yield sys.stdout.buffer
        return
    path = Path(wanted)
    try:
        with contextlib.ExitStack() as stack:
            stream = stack.enter_context(_replace_on_success(wanted, keep_partial))
            if compression := COMPRESSIONS.get(path.suffix.lower()):
                # Without a name, gzip would record the temporary file's.
                gzip = compression == "gzip"
                module = codec(compression)
                packed = module.GzipFile("", "wb", 6, stream, mtime=0) if gzip else module.open(stream, "wb")
                stream = stack.enter_context(packed)
            yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CaptureError(f"{path}: cannot write: {error.strerror}") from None
