"""A table as a CSV or Parquet file."""

import json
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import PurePath
from typing import Any, BinaryIO

import numpy as np

from ibscope.capture import kinds
from ibscope.capture.destination import destination
from ibscope.capture.output import open_output
from ibscope.errors import IbscopeError
from ibscope.report.export import Table, Type
from ibscope.report.tables import csv_rows, inert
from ibscope.terminal import printable

_GROUP_BYTES = 16 << 20
_CELLS: dict[Type, Callable[[Any], str]] = {
    "bool": lambda value: "true" if value else "false",
    "text": lambda value: inert(printable(value)),
    "bytes": lambda value: f"0x{value.hex()}",  # bare, a reader would take some for numbers
    "time": lambda value: f"{np.datetime64(value, 'ns')}Z",
    "ints": lambda value: " ".join(map(str, value)),
}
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


def _cells(type: Type, column: Any) -> list[Any]:
    values: list[Any] = column if isinstance(column, list) else column.tolist()
    if cell := _CELLS.get(type):
        known = {value: cell(value) for value in set(values) if value is not None}
        return list(map(known.get, values))
    return values


def csv_text(table: Table) -> Iterator[str]:
    heading = csv_rows([list(table.columns)])
    for chunk in table.chunks:  # an unusable capture fails before the heading
        yield heading + csv_rows(zip(*map(_cells, table.columns.values(), chunk), strict=True))
        heading = ""
    yield heading


def _write_csv(table: Table, stream: BinaryIO) -> None:
    for piece in csv_text(table):
        stream.write(piece.encode())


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
