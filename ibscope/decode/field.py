"""A named field, and how its column is read from a batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope.decode import constants as slot
from ibscope.decode import gather
from ibscope.decode.batch import Batch, Column, Indexes

# How a column holds each type of value.
DTYPES: dict[str, Any] = {
    "uint": np.uint64,
    "bool": np.uint64,
    "status": np.uint64,  # printed as its enum's word
    "ipv4": np.uint64,
    "mac": np.uint64,
    "time": np.int64,  # nanoseconds
    "date": np.int64,  # nanoseconds since 1970, printed as a local date and time
    "ipv6": "S16",
    "bytes": object,
    "text": object,
    "protocol": object,  # the bytes from its header on
}


def bits_at(data: bytes | bytearray, offset: int, bits: int) -> int:
    whole = int.from_bytes(data[offset // 8 : (offset + bits + 7) // 8])
    return whole >> (-(offset + bits) % 8) & (1 << bits) - 1


class Condition(NamedTuple):
    offset: int
    bits: int
    values: Sequence[int]
    negated: bool


class Place(NamedTuple):
    """Where a field is in one kind of header, in bits. With no bits, it runs to the end of the span."""

    kind: int
    offset: int = 0
    bits: int = 0
    when: Sequence[Condition] = ()
    scale: int = 1
    little: Sequence[int] = ()  # those bits are a little-endian word: the shift and width of the value in it

    def number_in(self, data: bytes | bytearray, start: int = 0) -> int:
        """Returns the value in the header at `start`, before scaling."""
        word = bits_at(data, 8 * start + self.offset, self.bits)
        if not self.little:
            return word
        shift, width = self.little
        return int.from_bytes(word.to_bytes(self.bits // 8), "little") >> shift & (1 << width) - 1

    def is_in(self, data: bytes | bytearray, start: int = 0) -> bool:
        return start + self.needed_bytes <= len(data) and all(
            (bits_at(data, 8 * start + each.offset, each.bits) in each.values) != each.negated
            for each in self.when
        )

    @property
    def needed_bytes(self) -> int:
        ends = [self.offset + self.bits, *(condition.offset + condition.bits for condition in self.when)]
        return (max(ends) + 7) // 8


@dataclass(frozen=True, eq=False)
class Field:
    """A filterable field, which is read from `places` or else worked out by `compute`."""

    name: str
    label: str
    type: str = "uint"
    bits: int = 64
    hex: int = 0
    enum: Mapping[int, str] | None = None
    places: Sequence[Place] = ()
    compute: Callable[[Batch], Column] | None = None
    hindsight: frozenset[str] = frozenset()  # the fields of a first pass that it needs

    def column(self, batch: Batch) -> Column:
        column: Column = batch.cached(self, self.compute or self._read)
        return column

    def rows(self, batch: Batch) -> Indexes:
        """Returns the frames that have the field, if possible without reading its values."""
        if self.compute:
            return self.column(batch).rows
        return np.concatenate([batch.spans[self.find(batch, place), slot.ROW] for place in self.places])

    def find(self, batch: Batch, place: Place) -> Indexes:
        """Returns the spans that have the field in this place."""
        found: Indexes = gather.find(batch.spans, place.kind, place.needed_bytes)
        for condition in place.when:
            values = gather.numbers(
                batch.data, batch.spans[found, slot.START], condition.offset, condition.bits
            )
            found = found[np.isin(values, condition.values, invert=condition.negated)]
        if not place.bits and self.type in ("bytes", "text"):
            found = found[batch.spans[found, slot.START] + place.offset // 8 < batch.spans[found, slot.STOP]]
        return found

    def _read(self, batch: Batch) -> Column:
        places = (
            self.places
            if len(self.places) < 2
            else [each for each in self.places if each.kind in batch.kinds]
        )
        parts = [
            (found, self.values_at(batch, place, found))
            for place in places
            if len(found := self.find(batch, place))
        ]
        if not parts:
            return Column(np.empty(0, np.int32), np.empty(0, DTYPES[self.type]))
        found, values = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        rows = gather.cells(batch.spans, found, slot.ROW)
        if len(parts) == 1 and (rows[1:] >= rows[:-1]).all():
            return Column(rows, values)
        order = np.lexsort((found, rows))
        column = Column(rows[order], values[order])
        return column.one_per_frame() if self.name == "infiniband" else column  # LRH, GRH and BTH are one

    def values_at(self, batch: Batch, place: Place, found: Indexes) -> NDArray[Any]:
        starts = gather.cells(batch.spans, found, slot.START)
        if self.type == "ipv6":
            return gather.octets(batch.data, starts + place.offset // 8, 16)
        if self.type not in ("bytes", "text", "protocol"):
            values = gather.numbers(batch.data, starts, place.offset, place.bits)
            if place.little:
                shift, width = place.little
                values = values.byteswap() >> np.uint64(64 - place.bits + shift) & np.uint64((1 << width) - 1)
            return values if place.scale == 1 else values * np.uint64(place.scale)
        starts = starts + place.offset // 8
        end = slot.LIMIT if self.type == "protocol" and self.name != "data" else slot.STOP
        runs = slices(batch, starts, starts + place.bits // 8 if place.bits else batch.spans[found, end])
        return objects(list(map(text_of, runs))) if self.type == "text" else runs


def text_of(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")


def objects(values: Sequence[Any]) -> NDArray[np.object_]:
    return np.fromiter(values, object, len(values))


def slices(batch: Batch, starts: Indexes, stops: Indexes) -> NDArray[np.object_]:
    data = batch.cached("bytes", lambda batch: bytes(batch.data))
    return objects([data[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)])
