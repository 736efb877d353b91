"""Changes fields of one captured frame."""

import io
from collections.abc import Iterable, Mapping

from ibscope.analysis.passes import Passes
from ibscope.capture import constants as record
from ibscope.capture.writer import Writer
from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.decode.batch import Batch
from ibscope.errors import IbscopeError
from ibscope.traffic.rewrite.checksum_repair import Sealer
from ibscope.traffic.scenario.overrides import parse_override
from ibscope.wire.iwarp import mpa_crc


class EditedFrame:
    """A frame whose checksums follow its edits, except for one that is set by hand or was bad."""

    def __init__(self, batch: Batch, row: int, decode_as: Iterable[str] = ()) -> None:
        self._link, self._length = batch.records.table[row, [record.LINK, record.LENGTH]].tolist()
        self._decode_as = tuple(decode_as)
        self.data = batch.records.packet(row)
        self._original = self.decoded()
        self.edits: Mapping[str, str] = {}

    def as_capture(self) -> io.BytesIO:
        stream = io.BytesIO()
        Writer(stream, "packet", classic=False).add(self.data, self._link, 0, self._length)
        stream.seek(0)
        return stream

    def decoded(self) -> Batch:
        [batch] = Passes(self.as_capture(), self._decode_as).batches()
        return batch

    def set(self, name: str, value: str) -> None:
        batch, edits = self._original, {**self.edits, name: value}
        start, size = batch.records.table[0, [record.START, record.CAPTURED]].tolist()
        # The innermost header of a kind is the one that the summary shows.
        spans = [(span[slot.KIND], span[slot.START]) for span in reversed(batch.spans_of(0))]
        data = bytearray(batch.data)

        def apply() -> None:
            for each in edits.items():
                if not parse_override(*each).apply(data, [span for span in spans if span[1] < start + size]):
                    raise IbscopeError(f"{each[0]} is not among this frame's own bytes")

        apply()
        _repair_mpa(batch, data)
        apply()
        Sealer(batch, data, False, False).seal()
        apply()
        self.data, self.edits = bytes(data[start : start + size]), edits


def _repair_mpa(batch: Batch, data: bytearray) -> None:
    first = 0
    for kind, _, start, stop, _, status in batch.spans_of(0):
        first = start if kind == kinds.FPDU else first
        if kind == kinds.MPA_CRC and status == slot.GOOD:
            data[start:stop] = mpa_crc(data[first:start])
