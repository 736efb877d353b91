"""Field values as text, the way tshark prints them, and as plain Python values."""

import socket
import time
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibscope.decode import constants as slot
from ibscope.decode.batch import Batch
from ibscope.decode.field import DTYPES, Field, objects
from ibscope.decode.strings import Strings, numerals
from ibscope.decode.weaving import worded
from ibscope.terminal import printable

TYPES_AS_TEXT = ("ipv4", "ipv6", "mac", "status", "date")
_PRINTABLE = bytes(byte if 32 <= byte < 127 else ord(".") for byte in range(256))


def ascii_column(data: bytes | bytearray) -> str:
    return data.translate(_PRINTABLE).decode()


@lru_cache(maxsize=1 << 16)
def ipv4(value: int) -> str:
    return socket.inet_ntoa(value.to_bytes(4))


@lru_cache(maxsize=1 << 16)
def ipv6(value: bytes) -> str:
    return socket.inet_ntop(socket.AF_INET6, value.ljust(16, b"\0"))  # NumPy drops trailing zeros


def mac(value: int) -> str:
    return value.to_bytes(6).hex(":")


def seconds(nanoseconds: int) -> str:
    whole, fraction = divmod(abs(nanoseconds), 1_000_000_000)
    return f"{'-' * (nanoseconds < 0)}{whole}.{fraction:09}"


def date(nanoseconds: int) -> str:
    whole, fraction = divmod(nanoseconds, 1_000_000_000)
    return time.strftime(f"%b %e, %Y %T.{fraction:09} %Z", time.localtime(whole))


_FORMATTERS: dict[str, Callable[[Any], str]] = {
    "ipv4": ipv4,
    "ipv6": ipv6,
    "mac": mac,
    "time": seconds,
    "date": date,
    "bytes": bytes.hex,
    "text": printable,
}


def formatter(field: Field) -> Callable[[Any], str]:
    if field.type == "protocol":
        if field.name == "data":
            return bytes.hex
        if field.name.startswith("infiniband."):
            return lambda value: value[: field.bits // 8].hex()
        is_subtree = field.name.startswith("iwarp_") and field.name not in ("iwarp_mpa", "iwarp_ddp_rdmap")
        return lambda _: "1" if is_subtree else field.name
    if field.type == "status" and field.enum:
        return field.enum.__getitem__
    if field.name == "icmpv6.opt.linkaddr":  # a MAC on Ethernet, 20 bytes on IPoIB
        return lambda value: value.hex(":") if len(value) == 6 else value.hex()
    return _FORMATTERS.get(field.type) or (f"0x%0{field.hex}x".__mod__ if field.hex else str)


def map_distinct(function: Callable[[Any], Any], values: NDArray[Any]) -> list[Any]:
    """Returns `function` of each value. If the values seem to repeat, it is called once for each."""
    sample = values[:: max(len(values) // 256, 1)]
    if len(values) < 512 or values.dtype == object or len(set(sample.tolist())) > 0.8 * len(sample):
        return list(map(function, values.tolist()))
    distinct, positions = np.unique(values, return_inverse=True)
    results: list[Any] = np.fromiter(map(function, distinct.tolist()), object, len(distinct))[
        positions
    ].tolist()
    return results


def texts(field: Field, values: NDArray[Any]) -> list[str]:
    return map_distinct(formatter(field), values)


def as_strings(field: Field, values: NDArray[Any]) -> Strings:
    """Returns what `texts` does, in the form for printing in bulk."""
    if field.type in ("uint", "bool"):
        return numerals(values, slot.HEX if field.hex else slot.DECIMAL, field.hex)
    if field.type in ("ipv4", "time"):
        return numerals(values, slot.DOTTED) if field.type == "ipv4" else numerals(values, slot.SECONDS, 9)
    return worded(formatter(field), values)


def python_values(field: Field, values: NDArray[Any]) -> list[Any]:
    """Converts numbers and times to int, flags to bool, bytes to bytes, and the rest to str."""
    if field.type in TYPES_AS_TEXT:
        return texts(field, values)
    result: list[Any] = (values.astype(bool) if field.type == "bool" else values).tolist()
    return result


def values_by_frame(field: Field, batch: Batch) -> list[list[Any]]:
    def group(batch: Batch) -> list[list[Any]]:
        rows, values = field.column(batch)
        edges = np.searchsorted(rows, np.arange(len(batch) + 1)).tolist()
        converted = python_values(field, values)
        return [converted[start:stop] for start, stop in pairwise(edges)]

    grouped: list[list[Any]] = batch.cached((field, "by frame"), group)
    return grouped


def masked_type(field: Field) -> Any:
    if field.type in TYPES_AS_TEXT:
        return object
    if field.type == "uint" and field.bits < 64:
        return np.int64  # differences can then be negative
    return bool if field.type == "bool" else DTYPES[field.type]


def masked(field: Field, batch: Batch, last: bool = False) -> Any:
    """Returns each frame's first value, or its last, in an array that is masked where the field is absent."""
    rows, values = field.column(batch).one_per_frame(last)
    column = np.ma.array(np.zeros(len(batch), masked_type(field)), mask=True)
    column[rows] = objects(texts(field, values)) if field.type in TYPES_AS_TEXT else values
    return column


def address(value: bytes) -> str:
    """Formats a LID, IPv4 address, MAC, IPv6 address or GID, telling them apart by size."""
    if len(value) == 16:
        return ipv6(value)
    number = int.from_bytes(value)
    return ipv4(number) if len(value) == 4 else mac(number) if len(value) == 6 else str(number)
