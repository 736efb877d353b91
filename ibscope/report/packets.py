"""Packets as text: summary lines, field trees and hex dumps."""

from collections.abc import Iterator

import numpy as np

from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import text
from ibscope.decode.batch import Batch
from ibscope.decode.strings import Piece, Strings, numerals, weave
from ibscope.decode.summary import summary_pieces

ROW_BYTES = 16


def _times(batch: Batch) -> Piece:
    """Return the seconds since the first frame, with six decimals if the capture has no more."""
    rows = np.flatnonzero(batch.times != record.NO_TIME)
    elapsed = batch.times[rows] - batch.records.place.origin_ns
    times = Piece(numerals(elapsed, slot.SECONDS, 9 if batch.records.has_nanoseconds else 6), rows)
    # Frames without a time get an empty value, so that they are padded too.
    return Piece(weave(len(batch), [times])) if len(rows) < len(batch) else times


def summary_lines(batch: Batch) -> Strings:
    source, destination, protocol, info = summary_pieces(batch)
    pieces = [
        Piece(numerals(batch.numbers, slot.DECIMAL), width=5, closing=b" "),
        _times(batch)._replace(width=11, closing=b" "),
        source._replace(width=15, closing=" → ".encode()),
        destination._replace(width=-15, closing=b" "),
        protocol._replace(width=-8, closing=b" "),
        Piece(numerals(batch.records.table[:, record.LENGTH], slot.DECIMAL), width=4, closing=b" "),
        *info[:-1],
        info[-1]._replace(closing=b"\n"),
    ]
    return weave(len(batch), pieces)


def hex_row(data: bytes, offset: int) -> str:
    row = data[offset : offset + ROW_BYTES]
    return f"{offset:04x}  {row.hex(' '):<{3 * ROW_BYTES - 1}}   {text.ascii_column(row)}"


def _hex_dump(sources: list[bytes]) -> Iterator[str]:
    for title, data in zip(("Frame", "Reassembled"), sources, strict=False):
        if len(sources) > 1:
            yield f"{title} ({len(data)} bytes):\n"
        yield from (hex_row(data, offset) + "\n" for offset in range(0, len(data), ROW_BYTES))
    yield "\n"


def detailed(batch: Batch, with_tree: bool, with_bytes: bool) -> Iterator[str]:
    """Return each packet's tree, or else its summary, and then its bytes."""
    from ibscope.decode.tree import build_tree

    summaries = [] if with_tree else summary_lines(batch).tolist()
    for row in range(len(batch)):
        tree = build_tree(batch, row)
        lines = summaries[row : row + 1]
        for node in tree.nodes if with_tree else ():
            lines += [f"{node.label}\n", *(f"    {child.label}\n" for child in node.children)]
        lines.append("\n")
        yield "".join([*lines, *(_hex_dump(tree.sources) if with_bytes else ())])
