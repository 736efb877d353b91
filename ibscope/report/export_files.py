"""A table as a CSV or Parquet file."""

import json
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from pathlib import PurePath
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import kinds
from ibscope.capture.destination import destination
from ibscope.capture.output import open_output
from ibscope.decode import constants as slot
from ibscope.decode.field import objects
from ibscope.decode.strings import Piece, Strings, numerals, strings_of, weave
from ibscope.decode.weaving import booleans, decimals, joined, runs, worded
from ibscope.errors import IbscopeError
from ibscope.report.export import Table, Type
from ibscope.report.tables import csv_columns, csv_rows, inert_cells
from ibscope.terminal import printable

_GROUP_BYTES = 16 << 20
# Without these, pandas turns integers with gaps into floats, which cannot hold a time or an address.
_PANDAS: dict[Type, tuple[str, str]] = {
    "int": ("int64", "Int64"),
    "uint64": ("uint64", "UInt64"),
    "bool": ("bool", "boolean"),
}


def writer_for(output: str, inputs: Iterable[str] = (), force: bool = False) -> Callable[[Table], None]:
    """Return the function that writes a table in the format of the name's extension, or fail at once."""
    name = PurePath(output.lower())
    if name.suffix == ".parquet":
        try:
            import_module("pyarrow.parquet")
        except ImportError:
            raise IbscopeError(
                f"Parquet needs pyarrow: run `{shlex.quote(sys.executable)} -m pip install pyarrow`,"
                " or write .csv"
            ) from None
        write, kind = _write_parquet, kinds.PARQUET
    elif (name.stem if name.suffix in kinds.COMPRESSIONS else name.name).endswith(".csv"):
        write, kind = _write_csv, kinds.CSV
    else:
        raise IbscopeError(f"{output}: the name must end in .parquet, .csv, .csv.gz, .csv.zst or .csv.xz")
    wanted = destination(output, kind, inputs, force)

    def write_file(table: Table) -> None:
        with open_output(wanted) as stream:
            write(table, stream)

    return write_file


def _text_cells(values: NDArray[np.object_]) -> Strings:
    texts = values.tolist()
    return inert_cells(strings_of(texts if "".join(texts).isprintable() else list(map(printable, texts))))


def _time_cells(values: NDArray[Any]) -> Strings:
    seconds, fractions = np.divmod(values.astype(np.int64), 1_000_000_000)
    whole = worded(lambda second: f"{np.datetime64(second, 's')}", seconds)
    data, edges = numerals(fractions, slot.SECONDS, 9)
    return joined(len(values), whole, runs(data, edges[:-1] + len("0"), edges[1:]), "Z")


_CELLS: dict[Type, Callable[[NDArray[Any]], Strings]] = {
    "int": decimals,
    "uint64": decimals,
    "bool": booleans,
    "text": _text_cells,
    "bytes": partial(worded, lambda value: f"0x{value.hex()}"),  # bare, a reader would take some for numbers
    "time": _time_cells,
    "ints": partial(worded, lambda value: " ".join(map(str, value))),
}


def _cells(type: Type, column: Any) -> Strings:
    if isinstance(column, list):
        column = np.ma.array(objects(column), mask=[value is None for value in column])
    rows = np.flatnonzero(~np.ma.getmaskarray(column))
    cells = _CELLS[type](column.data[rows])
    return cells if len(rows) == len(column) else weave(len(column), [Piece(cells, rows)])


def csv_bytes(table: Table) -> Iterator[bytes | bytearray]:
    heading = csv_rows([list(table.columns)]).encode()
    for chunk in table.chunks:  # an unusable capture fails before the heading
        yield heading + csv_columns(list(map(_cells, table.columns.values(), chunk))).data
        heading = b""
    yield heading


def _write_csv(table: Table, stream: BinaryIO) -> None:
    for piece in csv_bytes(table):
        stream.write(piece)


def _schema(table: Table) -> Any:
    import pyarrow as pa

    types = {
        "int": pa.int64(),
        "uint64": pa.uint64(),
        "bool": pa.bool_(),
        "text": pa.string(),
        "bytes": pa.binary(),
        "time": pa.timestamp("ns", "UTC"),
        "ints": pa.list_(pa.int64()),
    }
    hints = [
        {"name": name, "field_name": name, "pandas_type": hint[0], "numpy_type": hint[1], "metadata": None}
        for name, type in table.columns.items()
        if (hint := _PANDAS.get(type))
    ]
    return pa.schema(
        [(name, types[type]) for name, type in table.columns.items()],
        {"pandas": json.dumps({"index_columns": [], "column_indexes": [], "columns": hints})},
    )


def _record_batch(schema: Any, chunk: Sequence[Any]) -> Any:
    import pyarrow as pa

    arrays = [
        (
            pa.array(column, type)
            if isinstance(column, list)
            else pa.array(column.data, type, np.ma.getmaskarray(column))
        )
        for column, type in zip(chunk, schema.types, strict=True)
    ]
    return pa.record_batch(arrays, schema=schema)


def _write_parquet(table: Table, stream: BinaryIO) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    schema, group, size = _schema(table), [], 0
    with parquet.ParquetWriter(stream, schema, compression="zstd") as writer:
        for chunk in table.chunks:
            group.append(_record_batch(schema, chunk))
            size += group[-1].nbytes
            if size >= _GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))
