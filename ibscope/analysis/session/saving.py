"""Writes some of a session's frames as a capture."""

from collections.abc import Iterable
from typing import Any

from ibscope.analysis.session.jobs import Work
from ibscope.analysis.session.session import Session
from ibscope.capture import kinds
from ibscope.capture.destination import Destination, destination
from ibscope.capture.spool import Spool
from ibscope.capture.writer import Writer, open_writer
from ibscope.errors import CaptureError


def check_destination(session: Session | None, path: str, kind: kinds.Kind = kinds.CAPTURE) -> Destination:
    """Check a name to save under. The caller must ask the user before it replaces a file."""
    return destination(path, kind, session.inputs if session else (), force=True)


def _write(session: Session, parts: Iterable[Any], writer: Writer) -> Work[int]:
    for part in parts:
        for batch in session.index.frames(part):
            writer.add_records(batch.records)
            yield int(batch.numbers[-1]) / session.count
    return writer.count


def save(session: Session, parts: Iterable[Any], path: str | Destination) -> Work[int]:
    """Save the frames in `parts`, which are arrays of ascending numbers, and return their count."""
    wanted = path if isinstance(path, Destination) else destination(path, kinds.CAPTURE, session.inputs)
    with open_writer(wanted) as writer:
        count = yield from _write(session, parts, writer)
    session.saved_count = max(session.saved_count, count)
    return count


def spooled(session: Session, parts: Iterable[Any]) -> Work[Spool]:
    """Write the frames in `parts` as pcapng to a nameless temporary file."""
    spool = Spool()
    try:
        with open(spool.fileno(), "wb", closefd=False) as stream:
            writer = Writer(stream, session.name, classic=False)
            yield from _write(session, parts, writer)
            writer.finish()
    except OSError as error:
        raise CaptureError(f"cannot write a temporary file: {error.strerror}") from None
    return spool
