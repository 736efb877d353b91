"""Reads several fields of one kind of header together, for code that handles headers one at a time."""

from functools import cache
from typing import Any

from ibscope.decode import constants as slot
from ibscope.decode import gather
from ibscope.decode.batch import Batch, Indexes, Mask
from ibscope.decode.field import Field, slices
from ibscope.decode.header_fields import header_entries


@cache
def _fields(kind: int, names: str) -> list[Field]:
    entries = header_entries(kind)
    return [
        next(entry.field for entry in entries if entry.field.name.endswith(f".{name}"))
        for name in names.split()
    ]


def read_columns(batch: Batch, kind: int, names: str, among: Mask | None = None) -> tuple[Indexes, list[Any]]:
    """Returns the spans in which all the named fields were captured, and each field's raw values there.

    `names` are the fields' last parts, with spaces between. `among` is a mask of the frames to look at.
    """
    fields = _fields(kind, names)
    found = gather.find(batch.spans, kind, max((field.places[0].needed_bytes for field in fields), default=0))
    if among is not None:
        found = found[among[batch.spans[found, slot.ROW]]]
    return found, [field.values_at(batch, field.places[0], found) for field in fields]


def read_headers(
    batch: Batch, kind: int, names: str, among: Mask | None = None
) -> tuple[Indexes, list[list[Any]]]:
    """Returns what `read_columns` does, with each column as a list."""
    found, columns = read_columns(batch, kind, names, among)
    return found, [column.tolist() for column in columns]


def address_lists(batch: Batch, rows: Indexes) -> tuple[list[bytes], list[bytes]]:
    """Returns the innermost sources and destinations of these frames."""
    sizes, sources, destinations = batch.facts[rows, slot.ADDRESS : slot.DESTINATION + 1].T
    first, second = (slices(batch, starts, starts + sizes).tolist() for starts in (sources, destinations))
    return first, second


def addresses(batch: Batch, row: int) -> tuple[bytes, bytes]:
    """Returns a frame's innermost source and destination."""
    size, source, destination = batch.facts[row, slot.ADDRESS : slot.DESTINATION + 1].tolist()
    return bytes(batch.data[source : source + size]), bytes(batch.data[destination : destination + size])
