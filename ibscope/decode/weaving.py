"""Ways to make and combine columns of text, built on the loops of strings.py."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibscope.decode import constants as slot
from ibscope.decode.batch import Indexes, Mask
from ibscope.decode.strings import Piece, Strings, numerals, strings_of, weave

_PRINTABLE_ASCII = bytes(range(32, 127))
_BOOLEANS = strings_of(["false", "true"])


def joined(lines: int, *parts: str | Strings | Piece) -> Strings:
    """Joins the parts of each line. A `str` is the same on every line."""
    pieces: list[Piece] = []
    for part in parts:
        if not isinstance(part, str):
            pieces.append(part if isinstance(part, Piece) else Piece(part))
        else:
            last = pieces.pop() if pieces else Piece(strings_of([]), np.empty(0, np.int32))
            pieces.append(last._replace(closing=last.closing + part.encode()))
    return weave(lines, pieces)


def where(chosen: Mask, words: str) -> Piece:
    """Returns the piece that puts the same words on the chosen lines."""
    rows = np.flatnonzero(chosen)
    return Piece(strings_of([words]), rows, np.zeros(len(rows), np.int32))


def runs(data: bytes | bytearray, starts: Indexes, stops: Indexes) -> Piece:
    """Returns the piece that has `data[start:stop]` on each line."""
    stops = np.clip(stops, 0, len(data))
    edges = np.column_stack([np.clip(starts, 0, stops), stops]).astype(np.int64).reshape(-1)
    return Piece(Strings(data, edges), picks=np.arange(0, len(edges), 2))


def picked(strings: Strings, picks: Indexes) -> Strings:
    return weave(len(picks), [Piece(strings, picks=picks)])


def stacked(columns: Sequence[Strings]) -> Strings:
    """Returns the strings of each column, one column after another."""
    sizes = np.concatenate([[0], *(np.diff(column.edges) for column in columns)])
    return Strings(b"".join(column.data for column in columns), np.cumsum(sizes))


def worded(words: Callable[[Any], str], values: NDArray[Any]) -> Strings:
    """Returns `words` of each value. Unless the values are objects, equal ones share a call."""
    if values.dtype == object or len(values) == 1:
        return strings_of(list(map(words, values.tolist())))
    distinct, picks = np.unique(values, return_inverse=True)
    return picked(strings_of(list(map(words, distinct.tolist()))), picks)


def decimals(values: NDArray[Any]) -> Strings:
    """Formats integers, which may be negative, or Python's own of any size."""
    if values.dtype == object:
        return worded(str, values)
    if values.dtype.kind == "u" or values.min(initial=0) >= 0:
        return numerals(values, slot.DECIMAL)
    return joined(len(values), where(values < 0, "-"), numerals(np.abs(values), slot.DECIMAL))


def booleans(values: NDArray[Any]) -> Strings:
    return picked(_BOOLEANS, values.astype(bool).astype(np.int32))


def escaped(strings: Strings, special: bytes, escape: Callable[[str], str]) -> Strings:
    """Returns `escape` of each string. It must leave printable ASCII alone, but for the `special` bytes."""
    if not strings.data.translate(None, _PRINTABLE_ASCII.translate(None, special)):
        return strings
    return strings_of(list(map(escape, strings.tolist())))
