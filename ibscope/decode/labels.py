"""How a field's values read in the field tree."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibscope.decode import constants as slot
from ibscope.decode import text
from ibscope.decode.field import Field
from ibscope.decode.strings import Piece, Strings, numerals, strings_of
from ibscope.decode.weaving import joined, picked, where, worded

_SHOWN_BYTES = 24
_WIDEST_IN_BOTH_BASES = 24  # A hex field of up to so many bits is given in decimal too.


def described(field: Field, values: NDArray[Any]) -> Strings:
    """Returns what follows the field's label and the colon, for each value."""
    if field.type == "bytes":
        return worded(_abridged, values)
    if field.name == "frame.time_epoch":
        return joined(len(values), text.as_strings(field, values), worded(_utc, values // 1_000_000_000))
    if field.type != "uint":
        return text.as_strings(field, values)
    if not field.enum:
        return _numbers(field, values)
    distinct, picks = np.unique(values, return_inverse=True)
    words = [
        f"{field.enum[value]} ({text.formatter(field)(value)})" if value in field.enum else unnamed
        for value, unnamed in zip(distinct.tolist(), _numbers(field, distinct).tolist(), strict=True)
    ]
    return picked(strings_of(words), picks)


def _abridged(data: bytes) -> str:
    if len(data) > _SHOWN_BYTES:
        return f"{data[:_SHOWN_BYTES].hex()}… ({len(data)} bytes)"
    return f"{data.hex()} ({len(data)} {'byte' if len(data) == 1 else 'bytes'})"


def _utc(seconds: int) -> str:
    return f" ({datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC)"


def _numbers(field: Field, values: NDArray[np.uint64]) -> Strings:
    if not field.hex:
        in_decimal = numerals(values, slot.DECIMAL)
        if not field.name.endswith("_key"):
            return in_decimal
        return joined(len(values), in_decimal, " (", numerals(values, slot.HEX, 4), ")")
    in_hex = numerals(values, slot.HEX, (field.bits + 3) // 4)
    if field.bits > _WIDEST_IN_BOTH_BASES:
        return in_hex
    differs = values > 9
    also = Piece(numerals(values[differs], slot.DECIMAL), np.flatnonzero(differs), before=b" (")
    return joined(len(values), in_hex, also, where(differs, ")"))
