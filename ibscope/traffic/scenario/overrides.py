"""Sets any header field by its filter name."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from ibscope.capture.frames import Frame, gathered
from ibscope.decode import constants as slot
from ibscope.decode import kinds, registry
from ibscope.decode.decode_as import parse_rules
from ibscope.decode.field import Field, Place
from ibscope.decode.scanner import Scanner
from ibscope.errors import FilterError, IbscopeError

_Spans = Iterable[tuple[int, int]]  # each header's kind and start


class Override(NamedTuple):
    field: Field
    value: int

    @property
    def is_above_tcp(self) -> bool:
        kind = self.field.places[0].kind
        return kinds.MPA_REQUEST <= kind <= kinds.ATOMIC_RESPONSE or kind == kinds.MPA_CRC

    def stored(self, place: Place) -> int:
        """Return the value as a header holds it. Some headers have fewer bits for a field than others."""
        highest = ((1 << (place.little or (0, place.bits))[1]) - 1) * place.scale
        if self.value > highest or self.value % place.scale:
            steps = f" in steps of {place.scale}" * (place.scale > 1)
            raise IbscopeError(f"{self.value:,} does not fit {self.field.name}; use 0 to {highest:,}{steps}")
        return self.value // place.scale

    def apply(self, data: bytearray, spans: _Spans) -> bool:
        """Set the field in the first header that has it. Return False if none does."""
        for kind, start in spans:
            for place in self.field.places:
                if place.kind == kind and place.is_in(data, start):
                    _write(data, start, place, self.stored(place))
                    return True
        return False

    def apply_to_frame(self, frame: bytearray, link: int, reseal: Callable[[bytearray], None]) -> bool:
        """Set the field and repair the checksums, unless the field is itself a checksum."""
        spans = frame_spans(frame, link)
        if not self.apply(frame, spans):
            return False
        reseal(frame)
        self.apply(frame, spans)
        return True


def _write(data: bytearray, start: int, place: Place, value: int) -> None:
    end = (place.offset + place.bits + 7) // 8
    change = (place.number_in(data, start) ^ value) << (place.little[0] if place.little else 0)
    if place.little:
        change = int.from_bytes(change.to_bytes(place.bits // 8, "little"))
    whole = int.from_bytes(data[start : start + end]) ^ change << 8 * end - place.offset - place.bits
    data[start : start + end] = whole.to_bytes(end)


def frame_spans(frame: bytes | bytearray, link: int) -> list[tuple[int, int]]:
    data, table = gathered([Frame(bytes(8), 0, 8), Frame(bytes(frame), 0, len(frame))], link)
    spans, _, _ = Scanner(parse_rules(()).udp).scan(data, table[1:].copy())  # no header may start at 0
    found = [(kind, start - 8) for kind, start in spans[:, [slot.KIND, slot.START]].tolist()]
    return sorted(found, key=lambda span: span[1])


def settable_field(name: str) -> Field:
    field = registry.field(name.strip())
    if (
        not field.places
        or field.type in ("protocol", "text")
        or not all(place.bits for place in field.places)
    ):
        raise IbscopeError(f"{name} is not a fixed field of a header; choose one like bth.psn or reth.r_key")
    return field


@cache
def parse_override(name: str, value: str) -> Override:
    """Parse a field's name and a value that is written as in a display filter."""
    from lark import Token  # slow to import

    from ibscope.decode.filters.literals import intervals

    field = settable_field(name)
    try:
        [(low, _), *_] = intervals(field, Token("WORD", value.strip(), 0, 1, 1, 1, 1, len(value)))
    except FilterError as error:
        raise IbscopeError(error.reason) from None
    if isinstance(low, bytes):
        if 8 * len(low) > field.bits:
            raise IbscopeError(f"{value[:40]} is too long for {name}, which has {field.bits // 8} bytes")
        low = int.from_bytes(low.ljust(field.bits // 8, b"\0"))
    return Override(field, low)
