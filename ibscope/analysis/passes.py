"""Whole passes over a capture, which the commands and the Python API share."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, TypeVar

from ibscope.analysis.calibration.reading import Reading
from ibscope.analysis.calibration.repair import Calibration
from ibscope.analysis.calibration.replay import Remembered
from ibscope.analysis.threads import ahead
from ibscope.capture.reader import CHUNK_BYTES, Reader
from ibscope.capture.source import Location, can_reopen, display_name, pinned
from ibscope.capture.spool import spooled
from ibscope.decode import running
from ibscope.decode.batch import Batch, Mask
from ibscope.decode.decode_as import parse_rules
from ibscope.decode.decoder import Chunks, Decoder
from ibscope.decode.field import Field
from ibscope.errors import CaptureError, DamagedCaptureError

if TYPE_CHECKING:
    from ibscope.analysis.diagnosis.findings import Diagnosis
    from ibscope.analysis.evidence.inputs import Evidence
    from ibscope.analysis.performance.summary import Performance
    from ibscope.analysis.tracking.flows import Flow, FlowTable
    from ibscope.decode.filters import Filter

_Result = TypeVar("_Result")


def compile_filter(text: str | None) -> "Filter | None":
    if text is None or not text.strip():
        return None
    from ibscope.decode.filters import Filter  # its parser is slow to import

    return Filter(text)


class Passes:
    """Reads a capture in passes. A pass stops quietly at damage, and leaves the error in `damage`."""

    flow_table: "FlowTable"  # once `diagnose` has run

    def __init__(
        self, location: Location, decode_as: Iterable[str] = (), chunk_bytes: int = CHUNK_BYTES
    ) -> None:
        self.name = display_name(location)
        self.damage: DamagedCaptureError | None = None
        self.frames_read = 0
        self.calibration = Calibration()
        self.on_progress: Callable[[float | None], None] | None = None
        self._location = location
        self._rules = parse_rules(decode_as)
        self._chunk_bytes = chunk_bytes
        self._consumed = False

    def _decoded(self, reader: Reader, chunks: Chunks, count: int | None) -> Iterator[Batch]:
        with reader, ExitStack() as cleanup:
            self.frames_read = 0
            batches = Decoder(self._rules).batches(chunks, count)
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
    def _reading(self, twice: bool, calibrates: bool = True) -> Iterator[Reading]:
        """A stream is saved if it will be read `twice`. For a repair alone, a short one is kept in memory."""
        if self._consumed:
            raise CaptureError(f"{self.name}: a stream can be read only once; save it to a file first")
        self._consumed = not can_reopen(self._location)
        with ExitStack() as cleanup:
            is_kept = self._consumed and twice
            spool = cleanup.enter_context(closing(spooled(self._location))) if is_kept else None
            location = pinned(self._location) if calibrates else self._location
            memory = Remembered(self.name) if self._consumed and calibrates and not spool else None

            def opened() -> Reader:
                return Reader(spool.rewound() if spool else location, self._chunk_bytes, self.name)

            def read(count: int | None = None) -> Iterator[Batch]:
                reader = opened()
                yield from self._decoded(reader, memory.of(reader) if memory else reader, count)

            yield Reading(self._rules, read, (lambda: nullcontext(memory.kept)) if memory else opened)

    def calibrated(self, consume: Callable[[Iterator[Batch]], _Result]) -> tuple[_Result, Calibration]:
        """Return what `consume` makes of the packets in the wire's order. It may be called twice."""
        with self._reading(False) as reading:
            return reading.calibrated(consume), reading.calibration

    def unfiltered(self, hindsight: frozenset[str], count: int | None = None) -> Iterator[Batch]:
        """Yield the first `count` frames or all, after a first pass if a field in `hindsight` needs one."""
        twice = bool(hindsight - running.NAMES)
        with self._reading(twice, twice) as reading:
            if twice:
                from ibscope.analysis.second_pass_fields import (
                    first_pass,
                    labelled_as_filed,
                    with_frame_values,
                )

                flows, findings = first_pass(hindsight, reading)
                extended = with_frame_values(hindsight, reading, flows, is_as_sent=False)
                batches: Iterator[Batch] = map(extended, labelled_as_filed(reading, flows, findings, count))
            else:
                batches = reading.as_filed(count)
            yield from map(running.follower(hindsight), batches)

    def as_sent(self, hindsight: frozenset[str]) -> Iterator[Batch]:
        """Yield the packets in the wire's order, with these fields. `calibration` is set before the first."""
        from ibscope.analysis.second_pass_fields import first_pass, labelled_as_sent, with_frame_values

        with self._reading(True) as reading:
            flows, findings = first_pass(hindsight, reading)
            extended = with_frame_values(hindsight, reading, flows, is_as_sent=True)
            self.calibration = reading.calibration
            yield from map(
                running.follower(hindsight), map(extended, labelled_as_sent(reading, flows, findings))
            )

    def batches(
        self, filter: "Filter | None" = None, fields: Sequence[Field] = (), count: int | None = None
    ) -> Iterator[Batch]:
        """Yield the matching frames among the first `count`, ready to give `fields`. Batches may be empty."""
        hindsight = frozenset().union(*(each.hindsight for each in (*fields, filter) if each))
        batches = self.unfiltered(hindsight, count)
        yield from running.displayed(map(filter.apply, batches)) if filter else batches

    def flows(self, filter: "Filter | None" = None) -> "list[Flow]":
        """Return the flows, paired and numbered from every packet but counting only those that match."""
        from ibscope.analysis.second_pass_fields import tracked

        def matching(batch: Batch) -> Mask | None:
            return filter.mask(self.calibration.renumbered(batch)) if filter else None

        def consume(batches: Iterator[Batch]) -> "FlowTable":
            self.calibration = reading.calibration
            return tracked(batches, matching)

        if filter and filter.hindsight:
            return tracked(self.as_sent(filter.hindsight), matching).flows()
        with self._reading(False) as reading:
            return reading.calibrated(consume).flows()

    def measured(self, filter: "Filter", link_speed: int | None = None) -> "Performance | None":
        """Return the budgets and rates of the matching packets. The others still explain their gaps."""
        from ibscope.analysis.diagnosis.survey import Survey

        survey = Survey(link_speed)
        for batch in self.as_sent(filter.hindsight):
            survey.observe(batch, filter.mask(self.calibration.renumbered(batch)))
        return survey.finish()[0].performance

    def diagnose(
        self,
        link_speed: int | None = None,
        log: "str | os.PathLike[str] | Evidence | None" = None,
        illustrate: "Callable[[Diagnosis, Iterator[Batch]], None] | None" = None,
        is_itemised: bool = False,
        cut: "Callable[[Diagnosis, Iterator[Batch], Reading], None] | None" = None,
    ) -> "Diagnosis":
        """Diagnose the capture. `illustrate` and `cut` each get a further pass, with the `flow` field."""
        from ibscope.analysis.evidence.inputs import mentions_in
        from ibscope.analysis.second_pass_fields import labelled_as_filed, surveyed

        mentions = mentions_in(log)
        with self._reading(bool(illustrate or cut)) as reading:
            survey = surveyed(reading, link_speed, is_itemised)
            damage = str(self.damage or "").removeprefix(f"{self.name}: ")
            diagnosis, flows = survey.finish(damage[:1].upper() + damage[1:], mentions)
            self.flow_table = flows
            if illustrate:
                illustrate(diagnosis, labelled_as_filed(reading, flows))
            if cut:
                cut(diagnosis, labelled_as_filed(reading, flows), reading)
        return diagnosis
