"""Keeps a capture's records in a temporary file, and decodes them again in the order of the wire."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ibscope import limits
from ibscope.analysis.arrays import Integers
from ibscope.analysis.calibration.repair import Calibration, calibrated
from ibscope.analysis.calibration.sightings import SIGHTING, sightings_of
from ibscope.capture import constants as record
from ibscope.capture.reader import CHUNK_BYTES, Records
from ibscope.capture.spool import Spool
from ibscope.decode.batch import Batch
from ibscope.decode.decode_as import PortRules
from ibscope.decode.decoder import Decoder
from ibscope.decode.switch_times import SwitchTimes
from ibscope.errors import DamagedCaptureError

_MARGIN = 16  # No header may start at offset 0.


@dataclass
class Remembered:
    """A stream's chunks, which are kept in memory as they pass unless they are too many."""

    name: str
    chunks: Iterable[Records] = ()
    kept: list[Records] | None = field(default_factory=list)

    def of(self, chunks: Iterable[Records]) -> Self:
        self.chunks = chunks
        return self

    def __iter__(self) -> Iterator[Records]:
        size = 0
        for records in self.chunks:
            size += len(records.data) + records.table.nbytes
            if size > limits.REORDERED_STREAM_BYTES:
                self.kept = None
            if self.kept is not None:
                self.kept.append(replace(records, table=records.table.copy()))
            yield records


def _moved(table: Integers, by: Integers | int) -> NDArray[np.int64]:
    moved = table.astype(np.int64)
    for column in (record.START, record.OPTIONS, record.OPTIONS_END):
        moved[:, column] += by
    moved[:, record.ERF] = np.where(table[:, record.ERF] < 0, -1, table[:, record.ERF] + by)
    return moved


class Replay:
    """Once `take` has run through all of a capture's chunks, `batches` gives them repaired."""

    calibration: Calibration

    def __init__(self, rules: PortRules) -> None:
        self._rules = rules
        self._data, self._tables = Spool(), Spool()

    def take(self, chunks: Iterable[Records]) -> Iterator[None]:
        """Keep the chunks and plan their repair, pausing after each."""
        decoder, seen, has_nanoseconds = Decoder(self._rules), bytearray(), False
        clocks = SwitchTimes()
        with suppress(DamagedCaptureError):  # The first pass has reported it.
            for records in chunks:
                self._last = records
                self._tables.append(_moved(records.table, self._data.append(records.data)).tobytes())
                seen += sightings_of(clocks.apply(decoder.decode(records))).tobytes()
                has_nanoseconds |= records.has_nanoseconds
                yield
        self.calibration = calibrated(np.frombuffer(seen, SIGHTING), 1 if has_nanoseconds else 1000)

    def batches(self, every_sample: bool = False) -> Iterator[Batch]:
        """Yield the packets as they were on the wire, numbered by their places there."""
        rows, times = self.calibration.rows, self.calibration.times
        assert rows is not None
        assert times is not None
        decoder, done = Decoder(self._rules), 0
        while done < len(rows):
            table = self._table_of(rows[done : done + record.ROWS_PER_CHUNK])
            for data, part in self._gathered(table):
                own, previous = (
                    times[done : done + len(part)],
                    int(times[done - 1]) if done else record.NO_TIME,
                )
                part[:, record.TIME] = own
                place = replace(
                    self._last.place, first_number=done + 1, previous_ns=previous, origin_ns=int(times[0])
                )
                batch = decoder.decode(replace(self._last, data=data, table=part, place=place), every_sample)
                yield replace(batch, records=replace(batch.records, place=place))
                done += len(part)

    def _table_of(self, rows: Integers) -> Integers:
        shape = self._tables.size // (8 * record.WIDTH), record.WIDTH
        return np.array(np.memmap(self._tables.rewound(), np.int64, "r", shape=shape)[rows])

    def _gathered(self, table: Integers) -> Iterator[tuple[bytearray, NDArray[np.int64]]]:
        """Yield these records in chunks of the usual size, each with its bytes."""
        starts = np.where(table[:, record.ERF] < 0, table[:, record.START], table[:, record.ERF])
        stops = np.maximum(table[:, record.START] + table[:, record.CAPTURED], table[:, record.OPTIONS_END])
        sizes, file = stops - starts, self._data.fileno()
        edges = np.flatnonzero(np.diff(np.cumsum(sizes) // CHUNK_BYTES)) + 1
        for rows in np.split(np.arange(len(table)), edges):
            pieces = (
                os.pread(file, *each)
                for each in zip(sizes[rows].tolist(), starts[rows].tolist(), strict=True)
            )
            part = _moved(table[rows], _MARGIN + np.cumsum(sizes[rows]) - sizes[rows] - starts[rows])
            part[
                part[:, record.OPTIONS] >= part[:, record.OPTIONS_END],
                record.OPTIONS : record.OPTIONS_END + 1,
            ] = 0
            yield bytearray().join((bytes(_MARGIN), *pieces)), part
