"""Tells logs and dumps of counters from captures by their content, and reads them."""

import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from typing import BinaryIO, cast

from ibscope import limits
from ibscope.analysis.diagnosis.findings import Consulted
from ibscope.analysis.diagnosis.logs import Mention
from ibscope.analysis.evidence.counters.dumps import Dump, read_dump
from ibscope.analysis.evidence.failures import Failures
from ibscope.analysis.evidence.records import address
from ibscope.analysis.evidence.tally import Tally
from ibscope.capture.reader import Reader
from ibscope.capture.source import (
    Location,
    Rewound,
    Source,
    SourceFailure,
    can_reopen,
    display_name,
    open_binary,
)
from ibscope.capture.text import decode_text, open_text
from ibscope.errors import CaptureError

_HEAD_BYTES, _BLOCK = 4096, 1 << 18
_INVISIBLE = re.compile(r"(?:\x1b|#033|\\u001b)\[[0-?]*[ -/]*[@-~]|\x1b\(B|[\ufeff\0]")
_BINARY = re.compile("[\0-\x06\x0e-\x1a\x1c-\x1f\ufffd]")


def _is_text(head: bytes) -> bool:
    """Return whether a file starts as text. A log may have a few stray bytes."""
    text = decode_text(head)
    return bool(text) and not _BINARY.search(text[:1]) and len(_BINARY.findall(text)) * 20 < len(text)


def _head(source: Source) -> bytes:
    head = memoryview(bytearray(_HEAD_BYTES))
    try:
        return bytes(head[: source.fill(head)])
    except SourceFailure as failure:
        raise CaptureError(f"{source.name}: {failure}") from None


def _blocks(source: Source, damage: list[str]) -> Iterator[str]:
    """Yield the text in blocks of whole lines, without colours or the last line end."""

    def fill(buffer: memoryview) -> int:
        try:
            return source.fill(buffer)
        except SourceFailure as failure:
            damage[:] = [str(failure)]
            return 0

    head = _head(source)
    text = open_text(io.BufferedReader(Rewound(head, fill)), head)
    while block := text.read(_BLOCK):
        block += text.readline(_BLOCK)
        if any(mark in block for mark in ("\x1b", "#033", "\\u001b", "\ufeff", "\0")):
            block = _INVISIBLE.sub("", block)
        yield block.replace("\xa0", " ").removesuffix("\n")


class _Resumed(Rewound):
    """An input that cannot be opened again, with the bytes that were read from it put back."""

    def __init__(self, name: str, head: bytes, file: BinaryIO) -> None:
        super().__init__(head, file.readinto)  # type: ignore[attr-defined]
        self.name, self._file = name, file

    def fileno(self) -> int:
        return self._file.fileno()

    def tell(self) -> int:
        return self._file.tell()


class Evidence:
    """The logs and dumps that were given."""

    def __init__(self) -> None:
        self.consulted: list[Consulted] = []
        self.tally = Tally()
        self.dumps: list[Dump] = []
        self._logs: set[str] = set()

    def read(self, location: Location, name: str | None = None) -> bool:
        """Read a log or a dump, and return whether anything in it was recognised."""
        damage: list[str] = []
        with closing(Source(location, name)) as source:
            blocks, first, size = _blocks(source, damage), [], 0
            while size <= limits.LOG_OR_DUMP_BYTES and (block := next(blocks, None)) is not None:
                first.append(block)
                size += len(block)
            if size <= limits.LOG_OR_DUMP_BYTES and (
                dump := read_dump(source.name, "\n".join(first).split("\n"))
            ):
                self.dumps.append(dump)
                read = Consulted(source.name, "counters", [dump.format], dump.understood, dump.unread)
            elif (path := os.path.realpath(source.name)) in self._logs:
                return True
            else:
                read = self.tally.read(source.name, chain(first, blocks))
                self._logs.add(path)
        self.consulted.append(replace(read, damage="".join(damage)))
        return bool(read.formats)

    def take(self, path: str) -> bool:
        """Read a file if it is a log or a dump, and return whether it was."""
        return can_reopen(path) and may_be_log(path) and self._keep(path)

    def _keep(self, location: Location, name: str | None = None) -> bool:
        if not (is_known := self.read(location, name)):
            self.consulted.pop()
        return is_known

    def captures_among(self, paths: Sequence[str], cleanup: ExitStack) -> list[Location]:
        """Read the logs and dumps, and return the other inputs.

        Beside a known log, other text counts as the log of a rank that had nothing to say.
        """
        captures: list[Location] = []
        unknown = []
        for path in paths:
            if paths.count(path) > 1 and not can_reopen(path):
                captures.append(path)  # for the joining to refuse
            elif not can_reopen(path):
                captures += self._from_pipe(path, cleanup)
            elif not may_be_log(path):
                captures.append(path)
            elif not self.read(path):
                unknown.append(path)
        if unknown and len(unknown) == len(self.consulted):
            raise CaptureError(f"{unknown[0]}: {_UNKNOWN}")
        if any(each.kind == "log" and each.formats for each in self.consulted):
            return [each for each in captures if not _is_empty(each)]
        return captures

    def _from_pipe(self, path: str, cleanup: ExitStack) -> list[Location]:
        name, pipe, head = display_name(path), open_binary(path, cleanup), b""
        while len(head) < _HEAD_BYTES and (more := pipe.read(_HEAD_BYTES - len(head))):
            head += more
        if not _is_text(head):
            return [cast(BinaryIO, _Resumed(name, head, pipe))]
        # Text may be a hex dump or a log, and it takes more than its head to tell.
        copy = cleanup.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        copy.write(head)
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        if may_be_log(copy.name) and self._keep(copy.name, name):
            return []
        return [cast(BinaryIO, _Resumed(name, b"", open_binary(copy.name, cleanup)))]

    def mentions(self) -> set[Mention]:
        """Return the connections that the errors name. Flushes count only if nothing else names any."""
        for failures in (Failures(self.tally).first_errors, self.tally.seen.values()):
            mentions = {
                Mention(
                    frozenset(filter(None, (each.qp, each.peer_qp))),
                    frozenset(filter(None, (each.address, each.peer_address))),
                    frozenset(filter(None, [address(each.peer)])),
                )
                for each in (seen.failure for seen in failures)
            }
            if mentions := set(filter(any, mentions)):
                break
        return mentions | self.tally.mentions


_UNKNOWN = (
    "is a text file with no hex dump of a packet in it, not a capture, nor a known log or dump of counters"
)


def _is_empty(location: Location) -> bool:
    return isinstance(location, str) and os.path.isfile(location) and not os.path.getsize(location)


def may_be_log(path: str) -> bool:
    """Return whether a file is text with no hex dump of a packet in it."""
    try:
        with closing(Source(path)) as source:
            if not _is_text(_head(source)):
                return False
    except CaptureError:
        return False
    try:
        Reader(path).close()
    except CaptureError:
        return True
    return False


def mentions_in(log: "str | os.PathLike[str] | Evidence | None") -> set[Mention] | None:
    """Return the connections that a log names, or None if there is no log."""
    if isinstance(log, str | os.PathLike):
        path, log = log, Evidence()
        log.read(path)
    return log.mentions() if log and any(each.kind == "log" for each in log.consulted) else None
