"""Writes an extract, after diagnosing wider and wider drafts until one gives the capture's findings."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ibscope.analysis.arrays import Integers
from ibscope.analysis.calibration.reading import Reading
from ibscope.analysis.diagnosis.findings import Diagnosis
from ibscope.analysis.extract.comments import PREFIX, comments
from ibscope.analysis.extract.selection import Selection
from ibscope.analysis.passes import Passes
from ibscope.capture.destination import Destination
from ibscope.capture.reader import Records
from ibscope.capture.writer import Writer, open_writer
from ibscope.decode.batch import Batch
from ibscope.errors import DamagedCaptureError


@dataclass(frozen=True, slots=True)
class Extract:
    """`diagnosis` is the extract's own. If `is_verified` is false, even all packets gave other findings."""

    packets: int
    diagnosis: Diagnosis
    is_verified: bool


class Extractor:
    """Give `cut` to `Passes.diagnose`, and then read `extract`."""

    extract: Extract

    def __init__(
        self,
        output: Destination,
        decode_as: Iterable[str] = (),
        link_speed: int | None = None,
        ignored: Iterable[str] = (),
    ) -> None:
        self._output, self._decode_as = output, list(decode_as)
        self._link_speed, self._ignored = link_speed, ignored

    def cut(self, whole: Diagnosis, batches: Iterator[Batch], reading: Reading) -> None:
        """`batches` are the whole file's, with the `flow` field."""
        self.cut_by_flows(whole, flows_of(batches, whole.packets), reading)

    def cut_by_flows(self, whole: Diagnosis, flows: NDArray[np.int32], reading: Reading) -> None:
        selection = Selection(whole, flows, self._ignored)
        with tempfile.TemporaryDirectory(prefix="ibscope-") as folder:
            draft, drafted = Destination(os.path.join(folder, "extract"), is_private=True), None
            while True:
                rows = selection.rows()
                if drafted is None or not np.array_equal(rows, drafted):
                    _write(draft, reading, rows, whole, {})
                    found, drafted = Passes(draft.name, self._decode_as).diagnose(self._link_speed), rows
                differs = selection.widen(found, rows)
                if not differs or len(rows) == len(flows):
                    break
        options = [f"--decode-as {rule}" for rule in self._decode_as]
        options += [f"--link-speed {self._link_speed / 1e9:g}G"] if self._link_speed else []
        _write(self._output, reading, rows, whole, comments(whole, found, " ".join(options)))
        self.extract = Extract(len(rows), found, not differs)


def flows_of(batches: Iterable[Batch], packets: int) -> NDArray[np.int32]:
    """Return the flow of each of the file's first packets."""
    flows, count = np.zeros(packets, np.int32), 0
    for batch in batches:
        is_known = batch.numbers <= len(flows)  # A file that is still being written has grown since.
        flows[batch.numbers[is_known] - 1] = batch.hindsight["flow"][is_known]
        count = int(batch.numbers[is_known].max(initial=count))
    return flows[:count]


def _write(
    output: Destination, reading: Reading, rows: Integers, whole: Diagnosis, notes: Mapping[int, list[bytes]]
) -> None:
    """Write these rows of the file, with what the file itself says of its drops and its damage."""
    with open_writer(output) as writer, reading.chunks() as chunks:
        start = 0
        with contextlib.suppress(DamagedCaptureError):
            for records in chunks or ():
                kept = rows[writer.count : np.searchsorted(rows, start + len(records))] - start
                _add(writer, replace(records, table=records.table[kept]), notes)
                start += len(records)
                if writer.count == len(rows):
                    break
        about_file = {each.code: each for each in whole.findings if not each.flow}
        if overrun := about_file.get("capture-overrun"):
            writer.add_drops(overrun.count, None)
        if "capture-damaged" in about_file:
            writer.break_off()


def _add(writer: Writer, records: Records, notes: Mapping[int, list[bytes]]) -> None:
    """Write the records. They keep their own comments, except those of an earlier extract."""
    if not notes:
        writer.add_records(records)
        return
    for row in range(len(records)):
        own = [text for text in records.comments(row) if not text.startswith(PREFIX)]
        writer.add_record(records, row, [*own, *notes.get(writer.count + 1, ())])
