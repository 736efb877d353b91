"""Flat tables of fixed records: state that hot loops change without the GIL, and NumPy reads as columns."""

import ctypes
from typing import Any, Self

import numpy as np

from ibscope.analysis.arrays import RecordTable
from ibscope.native import WritableBytes

_TYPES: dict[str, Any] = {
    "u16": ctypes.c_uint16,  # nothing smaller: C assumes that storing a byte may change anything
    "i32": ctypes.c_int32,
    "u32": ctypes.c_uint32,
    "i64": ctypes.c_int64,
    "u64": ctypes.c_uint64,
}


class Record(ctypes.Structure):
    """A subclass's annotations are its fields. Compiled, it is a pointer to the same C struct."""

    @classmethod
    def at(cls, table: WritableBytes, index: int) -> Self:
        return cls.from_buffer(table, index * ctypes.sizeof(cls))

    @classmethod
    def lay_out(cls) -> None:
        cls._fields_ = [(name, _TYPES[kind]) for name, kind in cls.__annotations__.items()]


def new_table(record: type[Record], rows: int = 1) -> RecordTable:
    return np.zeros(rows, np.dtype(record))


def resized(table: Any, used: int, rows: int) -> Any:
    """Return a table of `rows` rows with a copy of the `used` ones. Unwritten rows cost no memory."""
    grown = np.zeros((rows, *table.shape[1:]), table.dtype)
    grown[:used].view(np.uint8)[:] = table[:used].view(np.uint8)
    return grown


def with_rows(table: Any, used: int, rows: int) -> Any:
    return table if len(table) >= rows else resized(table, used, 4 * rows)


def joined(tables: list[Any]) -> Any:
    """Concatenate record tables, faster than np.concatenate does."""
    return np.concatenate([table.view(np.uint8) for table in tables]).view(tables[0].dtype)


def distinct(values: Any) -> Any:
    """Return the sorted distinct values. np.unique is many times slower, and imports numpy.ma."""
    values = np.sort(values)
    return values[np.append(True, values[1:] != values[:-1])[: len(values)]]


def keep_latest(known: dict[Any, Any], key: object, value: object, most: int) -> None:
    """Store the value, and forget the oldest key if the dictionary then has more than `most`.

    A large one should be an OrderedDict, in which finding the oldest takes no longer as others go.
    """
    known[key] = value
    if len(known) > most:
        del known[next(iter(known))]
