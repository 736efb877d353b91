"""Whole passes over a capture, which the commands and the Python API share."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from ibscope.analysis.threads import ahead
from ibscope.capture.reader import CHUNK_BYTES, Reader
from ibscope.capture.source import Location, can_reopen, display_name, pinned
from ibscope.capture.spool import spooled
from ibscope.decode.batch import Batch
from ibscope.decode.decode_as import parse_rules
from ibscope.decode.decoder import Decoder
from ibscope.decode.field import Field
from ibscope.errors import CaptureError, DamagedCaptureError

if TYPE_CHECKING:
    from ibscope.analysis.diagnosis.findings import Diagnosis
    from ibscope.analysis.tracking.flows import Flow
    from ibscope.decode.filters import Filter


def compile_filter(text: str | None) -> "Filter | None":
    if text is None or not text.strip():
        return None
    from ibscope.decode.filters import Filter  # its parser is slow to import

    return Filter(text)


class Passes:
    """Reads a capture in passes. A pass stops quietly at damage, and leaves the error in `damage`."""

    def __init__(
        self, location: Location, decode_as: Iterable[str] = (), chunk_bytes: int = CHUNK_BYTES
    ) -> None:
        self.name = display_name(location)
        self.damage: DamagedCaptureError | None = None
        self.frames_read = 0
        self.on_progress: Callable[[float | None], None] | None = None
        self._location = location
        self._rules = parse_rules(decode_as)
        self._chunk_bytes = chunk_bytes
        self._consumed = False

    def _read(self, location: Location, count: int | None = None) -> Iterator[Batch]:
        with Reader(location, self._chunk_bytes, self.name) as reader, ExitStack() as cleanup:
            self.frames_read = 0
            batches = Decoder(self._rules).batches(reader, count)
            # Not for a pipe, where the thread could wait for ever.
            if (reader.source.size or 0) > self._chunk_bytes:
                batches = cleanup.enter_context(closing(ahead(batches)))
            try:
                for batch in batches:
                    self.frames_read += len(batch)
                    if self.on_progress:
                        self.on_progress(reader.source.progress)
                    yield batch
            except DamagedCaptureError as damage:
                self.damage = damage

    @contextmanager
    def _reading(self, twice: bool) -> Iterator[Callable[..., Iterator[Batch]]]:
        """Gives a function that makes a pass, over so many frames or all."""
        if self._consumed:
            raise CaptureError(f"{self.name}: a stream can be read only once; save it to a file first")
        self._consumed = not can_reopen(self._location)
        with ExitStack() as cleanup:
            is_kept = self._consumed and twice
            spool = cleanup.enter_context(closing(spooled(self._location))) if is_kept else None
            location = pinned(self._location) if twice else self._location
            yield lambda count=None: self._read(spool.rewound() if spool else location, count)

    def unfiltered(self, hindsight: frozenset[str], count: int | None = None) -> Iterator[Batch]:
        """Yield the first `count` frames or all, after a first pass if `hindsight` names any field."""
        with self._reading(bool(hindsight)) as read:
            if hindsight:
                from ibscope.analysis.second_pass_fields import with_hindsight

                yield from with_hindsight(hindsight, read, lambda: read(count))
            else:
                yield from read(count)

    def batches(
        self, filter: "Filter | None" = None, fields: Sequence[Field] = (), count: int | None = None
    ) -> Iterator[Batch]:
        """Yield the matching frames among the first `count`, ready to give `fields`. Batches may be empty."""
        hindsight = frozenset().union(*(each.hindsight for each in (*fields, filter) if each))
        for batch in self.unfiltered(hindsight, count):
            yield filter.apply(batch) if filter else batch

    def flows(self, filter: "Filter | None" = None) -> "list[Flow]":
        """Return the flows, paired and numbered from every packet but counting only those that match."""
        from ibscope.analysis.tracking.flows import FlowTable
        from ibscope.analysis.tracking.tracker import Tracker

        tracker = Tracker()
        for batch in self.unfiltered(filter.hindsight if filter else frozenset()):
            tracker.track(batch, filter.mask(batch) if filter else None)
        tracker.finish()
        return FlowTable(tracker).flows()

    def diagnose(
        self,
        link_speed: int | None = None,
        log: str | os.PathLike[str] | None = None,
        illustrate: "Callable[[Diagnosis, Iterator[Batch]], None] | None" = None,
        is_itemised: bool = False,
    ) -> "Diagnosis":
        """Diagnose the capture. `illustrate` gets a second pass, whose batches have the `flow` field."""
        from ibscope.analysis.diagnosis.logs import read_log
        from ibscope.analysis.diagnosis.survey import Survey
        from ibscope.analysis.second_pass_fields import labelled

        mentions = None if log is None else read_log(log)
        with self._reading(illustrate is not None) as read:
            survey = Survey(link_speed, is_itemised=is_itemised)
            for batch in read():
                survey.observe(batch)
            damage = str(self.damage or "").removeprefix(f"{self.name}: ")
            diagnosis, flows = survey.finish(damage[:1].upper() + damage[1:], mentions)
            if illustrate:
                illustrate(diagnosis, labelled(read(), flows))
        return diagnosis
