"""Packets as text: summary lines, field trees and hex dumps."""

import time
from collections.abc import Collection, Iterator

from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import registry, text
from ibscope.decode.batch import Batch
from ibscope.decode.strings import Piece, Strings, numerals, strings_of, weave
from ibscope.decode.summary import summary_pieces

ROW_BYTES = 16
_CLOCKS = {"a": "%T", "ad": "%F %T", "adoy": "%Y/%j %T", "u": "%T", "ud": "%F %T", "udoy": "%Y/%j %T"}
TIME_FIELDS = {"r": "frame.time_relative", "d": "frame.time_delta", "dd": "frame.time_delta_displayed"}


def time_column(batch: Batch, style: str) -> Piece:
    """Return the times in a style of tshark's -t, with six decimals if the capture has no more."""
    rows, values = registry.field(TIME_FIELDS.get(style, "frame.time_epoch")).column(batch)
    decimals = 9 if batch.records.has_nanoseconds else 6

    def clock(nanoseconds: int) -> str:
        whole, fraction = divmod(nanoseconds, 1_000_000_000)
        moment = time.gmtime(whole) if style.startswith("u") else time.localtime(whole)
        return time.strftime(_CLOCKS[style], moment) + f".{fraction:09}"[: decimals + 1]

    if style in _CLOCKS:
        times = Piece(strings_of(list(map(clock, values.tolist()))), rows)
    else:
        times = Piece(numerals(values, slot.SECONDS, decimals), rows)
    # Frames without a time get an empty value, so that they are padded too.
    return Piece(weave(len(batch), [times])) if len(rows) < len(batch) else times


def summary_lines(batch: Batch, time_style: str = "r") -> Strings:
    source, destination, protocol, info = summary_pieces(batch)
    pieces = [
        Piece(numerals(batch.numbers, slot.DECIMAL), width=5, closing=b" "),
        time_column(batch, time_style)._replace(width=11, closing=b" "),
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


def detailed(
    batch: Batch, with_tree: bool, with_bytes: bool, time_style: str = "r", only: Collection[str] = ()
) -> Iterator[str]:
    """Return each packet's tree, or else its summary, and then its bytes. `only` names the open protocols."""
    from ibscope.decode.tree import build_tree
    from ibscope.report.dissections import layer_of

    summaries = [] if with_tree else summary_lines(batch, time_style).tolist()
    for row in range(len(batch)):
        tree = build_tree(batch, row)
        lines = summaries[row : row + 1]
        for node in tree.nodes if with_tree else ():
            is_open = not only or node.name in only or layer_of(node) in only
            lines += [f"{node.label}\n", *(f"    {child.label}\n" for child in node.children if is_open)]
        lines.append("\n")
        yield "".join([*lines, *(_hex_dump(tree.sources) if with_bytes else ())])
