"""Builds and reads whole headers by the layers' own field table, without importing Scapy."""

from functools import cache
from typing import Any, NamedTuple

from ibscope.decode.layouts import HEADERS


class _Slot(NamedTuple):
    shift: int  # with the header as one integer
    bits: int
    is_little: bool
    is_number: bool


@cache
def _layout(kind: int) -> dict[str, _Slot]:
    width = 8 * HEADERS[kind]["size"]
    return {
        each["attribute"]: _Slot(
            width - sum(each["place"]),
            each["place"][1],
            "little" in each,
            each["type"] not in ("bytes", "text", "ipv6"),
        )
        for each in HEADERS[kind]["fields"]
        if "attribute" in each and each["place"][1]
    }


def size(kind: int) -> int:
    return int(HEADERS[kind]["size"])


def place_of(kind: int, name: str) -> slice:
    """Returns the slice of the header's bytes that holds a field."""
    shift, bits, _, _ = _layout(kind)[name]
    return slice(size(kind) - (shift + bits + 7) // 8, size(kind) - shift // 8)


def _swapped(value: int, bits: int) -> int:
    return int.from_bytes(value.to_bytes(bits // 8), "little")


def pack(kind: int, /, **fields: int | bytes) -> bytes:
    """Builds a header from fields named as in its Scapy layer. Missing fields and bytes are zero."""
    layout, whole = _layout(kind), 0
    for name, given in fields.items():
        shift, bits, is_little, _ = layout[name]
        value = int.from_bytes(given.ljust(bits // 8, b"\0")) if isinstance(given, bytes) else given
        value &= (1 << bits) - 1
        whole |= (_swapped(value, bits) if is_little else value) << shift
    return whole.to_bytes(size(kind))


def unpack(kind: int, data: bytes, at: int = 0) -> dict[str, Any]:
    """Returns a header's fields: numbers as int, and the rest as bytes. Missing bytes count as zeros."""
    whole = int.from_bytes(data[at : at + size(kind)].ljust(size(kind), b"\0"))
    fields: dict[str, Any] = {}
    for name, (shift, bits, is_little, is_number) in _layout(kind).items():
        value = whole >> shift & (1 << bits) - 1
        fields[name] = (
            (_swapped(value, bits) if is_little else value) if is_number else value.to_bytes(bits // 8)
        )
    return fields


class Fields:
    """A whole header's fields, as `unpack` gives them. Each is read only when it is asked for."""

    __slots__ = ("_layout", "_whole")

    def __init__(self, kind: int, data: bytes) -> None:
        self._layout, self._whole = _layout(kind), int.from_bytes(data[: size(kind)])

    def __getitem__(self, name: str) -> Any:
        shift, bits, is_little, is_number = self._layout[name]
        value = self._whole >> shift & (1 << bits) - 1
        return (_swapped(value, bits) if is_little else value) if is_number else value.to_bytes(bits // 8)
