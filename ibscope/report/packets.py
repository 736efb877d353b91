"""Packets as text: summary lines, field trees and hex dumps."""

import time
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

import numpy as np

from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import registry, text
from ibscope.decode.batch import Batch
from ibscope.decode.strings import Piece, Strings, numerals, strings_of, weave
from ibscope.decode.summary import summary_pieces
from ibscope.decode.weaving import decimals, joined, runs, where, worded

if TYPE_CHECKING:
    from ibscope.decode.forest import Forest

ROW_BYTES = 16
CLOCKS = {"a": "%T", "ad": "%F %T", "adoy": "%Y/%j %T", "u": "%T", "ud": "%F %T", "udoy": "%Y/%j %T"}
TIME_FIELDS = {"r": "frame.time_relative", "d": "frame.time_delta", "dd": "frame.time_delta_displayed"}


def clock_time(second: int, style: str) -> str:
    """Return a Unix time in one of the styles of CLOCKS."""
    return time.strftime(
        CLOCKS[style], time.gmtime(second) if style.startswith("u") else time.localtime(second)
    )


def time_column(batch: Batch, style: str) -> Piece:
    """Return the times in a style of tshark's -t, with six decimals if the capture has no more."""
    rows, values = registry.field(TIME_FIELDS.get(style, "frame.time_epoch")).column(batch)
    decimals = 9 if batch.records.has_nanoseconds else 6

    def clock(nanoseconds: int) -> str:
        whole, fraction = divmod(nanoseconds, 1_000_000_000)
        return clock_time(whole, style) + f".{fraction:09}"[: decimals + 1]

    if style in CLOCKS:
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


def _hex_rows(dumped: Strings) -> Piece:
    """Return the rows that show each line's bytes."""
    data, starts, stops = dumped.data, dumped.edges[:-1], dumped.edges[1:]
    counts = (stops - starts + ROW_BYTES - 1) // ROW_BYTES
    lines = np.repeat(np.arange(len(starts)), counts)
    offsets = ROW_BYTES * (np.arange(len(lines)) - (np.cumsum(counts) - counts)[lines])
    firsts = starts[lines] + offsets
    ends = np.minimum(firsts + ROW_BYTES, stops[lines])
    digits = runs(data.hex(" ").encode(), 3 * firsts, 3 * ends - 1)._replace(width=1 - 3 * ROW_BYTES)
    letters = runs(text.ascii_column(data).encode(), firsts, ends)
    rows = joined(len(lines), worded("{:04x}".format, offsets), "  ", digits, "   ", letters, "\n")
    return Piece(rows, lines, between=b"")


def _hex_dumps(forest: "Forest") -> Iterator[Piece]:
    starts, stops = forest.source_bounds
    titled = np.flatnonzero(starts[:, 1])  # Only a frame with two sources needs to name them.
    for source, title in enumerate(("Frame", "Reassembled")):
        sizes = decimals(stops[titled, source] - starts[titled, source])
        yield Piece(joined(len(titled), f"{title} (", sizes, " bytes):\n"), titled)
        yield _hex_rows(joined(len(starts), runs(forest.batch.data, starts[:, source], stops[:, source])))


def _trees(forest: "Forest", only: Collection[str]) -> Strings:
    from ibscope.decode.labels import described

    shown = [leaves for leaves in forest.leaves if not leaves.is_title]
    if only:
        from ibscope.report.wireshark_layers import protocols_of

        is_open = np.zeros(len(forest), bool)
        for names, picks in (forest.names(), protocols_of(forest)):
            is_open |= np.array([name in only for name in names])[picks]
        shown = [leaves.only(is_open[leaves.branches]) for leaves in shown]
    lines = []
    for field, branches, values, *_ in shown:
        label = f"\n    {field.label}: ".encode()
        lines.append(Piece(described(field, values), branches, before=label, between=label))
    is_last = np.append(np.diff(forest.rows) != 0, True)
    return forest.by_frame(joined(len(forest), forest.titles(), *lines, "\n", where(is_last, "\n")))


def detailed(
    batch: Batch, with_tree: bool, with_bytes: bool, time_style: str = "r", only: Collection[str] = ()
) -> Strings:
    """Return each packet's tree, or else its summary, and then its bytes. `only` names the open protocols."""
    from ibscope.decode.forest import Forest

    forest = Forest(batch)
    heads = _trees(forest, only) if with_tree else joined(len(batch), summary_lines(batch, time_style), "\n")
    return joined(len(batch), heads, *_hex_dumps(forest), "\n") if with_bytes else heads
