"""Decides whether an output may be written under a name, and who may then read it."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from ibscope.capture import kinds
from ibscope.capture.source import Location
from ibscope.errors import CaptureError

_GROUP, _OTHERS = stat.S_IRWXG, stat.S_IRWXO
_WRITERS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


@dataclass(frozen=True)
class Destination:
    """A name that may be written. `destination` makes one from a name that a user gave."""

    name: str
    kind: kinds.Kind = kinds.BYTES
    inputs: tuple[os.stat_result, ...] = ()
    is_private: bool = False  # whatever the inputs are

    def __fspath__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.name

    @property
    def holds_another_kind(self) -> bool:
        """Whether the name holds a file of another kind. An empty file, a pipe or a device does not."""
        has_content = self.name != "-" and os.path.isfile(self.name) and os.path.getsize(self.name) > 0
        return has_content and not kinds.holds(self.name, self.kind)

    def widest_mode(self, group: int) -> int:
        """Return the permissions with which a file of this group tells nobody more than its inputs do."""
        mode = stat.S_IRWXU if self.is_private else 0o777
        for each in self.inputs:
            if not each.st_mode & stat.S_IROTH:
                mode &= ~_OTHERS
            if not each.st_mode & (stat.S_IRGRP if each.st_gid == group else stat.S_IROTH):
                mode &= ~_GROUP
        return mode

    def narrow(self, descriptor: int) -> None:
        """Takes from the open file the permissions that it may not have."""
        with contextlib.suppress(OSError):  # some file systems have no modes
            status = os.fstat(descriptor)
            if self.name != "-" and stat.S_ISREG(status.st_mode):
                os.fchmod(descriptor, status.st_mode & self.widest_mode(status.st_gid))

    def remove(self) -> None:
        try:
            if os.path.isfile(self.name):
                os.unlink(self.name)
        except OSError as error:
            raise CaptureError(f"{self}: cannot remove it: {error.strerror}") from None


def files_among(inputs: Iterable[Location | None]) -> tuple[os.stat_result, ...]:
    """Return the status of each input that is a regular file."""
    found = []
    for each in filter(None, inputs):
        with contextlib.suppress(OSError, ValueError, AttributeError):  # it is absent, or has no descriptor
            is_named = isinstance(each, str | os.PathLike)
            found.append(os.stat(0 if each == "-" else each if is_named else each.fileno()))  # type: ignore[arg-type, union-attr]
    return tuple(each for each in found if stat.S_ISREG(each.st_mode))


def destination(
    location: str | os.PathLike[str],
    kind: kinds.Kind,
    inputs: Iterable[Location | None] = (),
    force: bool = False,
    how_to_force: str = "--force",
) -> Destination:
    """Check an output's name before the work begins. `force` replaces a protected file or another kind."""
    name = os.fspath(location)
    name = "./-" if name == "-" and location != "-" else name  # only the plain string is standard output
    wanted = Destination(name, kind, files_among(inputs))
    earlier = files_among([sys.stdout.buffer if name == "-" else name])
    if any(os.path.samestat(own, each) for own in earlier for each in wanted.inputs):
        raise CaptureError(f"{name}: the output would overwrite the input")
    if name == "-":
        return wanted
    if os.path.isdir(name or ".") or name.endswith(("/", "/.")):
        raise CaptureError(f"{name or '.'}: cannot write: Is a directory")
    if os.path.exists(name) and not earlier:
        return wanted
    if not earlier and os.path.lexists(os.path.realpath(name)):  # as absent/../job.pcap or a loop of links
        raise CaptureError(f"{name}: cannot write: the path leads nowhere")
    if kinds.promises_another(name, kind):
        raise CaptureError(
            f"{name}: the output is {kind.name}, but this name promises another format;"
            f" end it in {' or '.join(kind.suffixes[:2])}"
        )
    if not force and wanted.holds_another_kind:
        raise CaptureError(f"{name}: exists and is not {kind.name}; {how_to_force} replaces it")
    if not force and earlier and not (earlier[0].st_mode & _WRITERS and os.access(name, os.W_OK)):
        raise CaptureError(f"{name}: is write-protected; {how_to_force} replaces it")
    return wanted


def check_folder(wanted: Destination) -> None:
    """Fail now if the folder cannot be written, for an output that is opened only after the work."""
    if wanted.name == "-" or (os.path.exists(wanted) and not os.path.isfile(wanted)):
        return
    folder = os.path.dirname(os.path.realpath(wanted))
    if not os.access(folder, os.W_OK | os.X_OK):
        reason = "Permission denied" if os.path.isdir(folder) else "No such file or directory"
        raise CaptureError(f"{wanted}: cannot write: {reason}")
