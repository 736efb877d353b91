"""Chosen fields as a table: tshark's -T fields, and CSV."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ibscope.decode import text
from ibscope.decode.batch import Batch
from ibscope.decode.field import Field
from ibscope.decode.strings import Piece, Strings, strings_of, weave
from ibscope.decode.weaving import escaped, joined, where
from ibscope.errors import IbscopeError

_CHOICES: dict[str, dict[str, Any]] = {
    "header": {"y": True, "n": False},
    "occurrence": {"f": "f", "l": "l", "a": "a"},
    "quote": {"d": '"', "s": "'", "n": ""},
}
_CHARACTERS = {"/t": "\t", "/s": " "}
_FORMULA_SIGNS = ("=", "+", "-", "@")
# By a cell's first byte. Any but a visible ASCII character may be a space before a sign.
_MAY_OPEN_FORMULA = np.array([not 32 < byte < 127 or chr(byte) in _FORMULA_SIGNS for byte in range(256)])


@dataclass(frozen=True)
class Style:
    """How a table of fields is printed, as tshark's -E options set it."""

    header: bool = False
    separator: str = "\t"
    occurrence: str = "a"
    aggregator: str = ","
    quote: str = ""

    def with_options(self, options: Iterable[str]) -> "Style":
        style = self
        for option in options:
            name, _, value = option.partition("=")
            if name in ("separator", "aggregator") and value:
                style = replace(style, **{name: _CHARACTERS.get(value, value)})  # type: ignore[arg-type]
            elif value in _CHOICES.get(name, ()):
                style = replace(style, **{name: _CHOICES[name][value]})
            else:
                raise IbscopeError(
                    f"cannot read -E {option}; there are header=y|n, separator=CHAR, occurrence=f|l|a, "
                    "aggregator=CHAR and quote=d|s|n"
                )
        return style


def _piece(batch: Batch, field: Field, style: Style) -> Piece:
    column = field.column(batch)
    rows, values = column if style.occurrence == "a" else column.one_per_frame(last=style.occurrence == "l")
    return Piece(text.as_strings(field, values), rows, between=os.fsencode(style.aggregator))


def _cells(batch: Batch, field: Field, style: Style) -> Strings:
    return weave(len(batch), [_piece(batch, field, style)])


def _quoted(batch: Batch, field: Field, style: Style) -> Piece:
    quote, cells = style.quote, _cells(batch, field, style).tolist()
    return Piece(strings_of([cell and f"{quote}{cell.replace(quote, 2 * quote)}{quote}" for cell in cells]))


def field_lines(batch: Batch, fields: Sequence[Field], style: Style) -> bytes | bytearray:
    closings = [*[os.fsencode(style.separator)] * (len(fields) - 1), b"\n"]
    pieces = [(_quoted if style.quote else _piece)(batch, field, style) for field in fields]
    closed = [piece._replace(closing=closing) for piece, closing in zip(pieces, closings, strict=True)]
    return weave(len(batch), closed).data


def csv_rows(rows: Iterable[Sequence[str]]) -> str:
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(rows)
    return output.getvalue()


def inert(cell: str) -> str:
    """Return the cell so that a spreadsheet cannot run it as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_SIGNS) else cell


def inert_cells(cells: Strings) -> Strings:
    """Return `inert` of each cell."""
    data, edges = np.frombuffer(cells.data, np.uint8), cells.edges
    firsts = data[edges[:-1][edges[:-1] < edges[1:]]]
    return strings_of(list(map(inert, cells.tolist()))) if _MAY_OPEN_FORMULA[firsts].any() else cells


def _csv_cell(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if "," in cell or '"' in cell or "\n" in cell else cell


def csv_columns(columns: Sequence[Strings]) -> Strings:
    """Return what `csv_rows` does, for cells that are in columns."""
    parts: list[str | Strings | Piece] = []
    for cells in columns:
        parts += [",", escaped(cells, b',"', _csv_cell)]
    sizes = np.diff(columns[0].edges)
    if len(columns) == 1:  # Readers skip an empty line.
        parts.append(where(sizes == 0, '""'))
    return joined(len(sizes), *parts[1:], "\n")


def csv_lines(batch: Batch, fields: Sequence[Field], style: Style) -> bytes | bytearray:
    columns = [(field, _cells(batch, field, style)) for field in fields]
    return csv_columns(
        [inert_cells(cells) if field.type == "text" else cells for field, cells in columns]
    ).data
