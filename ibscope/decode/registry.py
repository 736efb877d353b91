"""Finds a field by any name that a filter, a column or -e can use."""

import difflib
from collections.abc import Iterator
from functools import partial

import numpy as np

from ibscope.decode import header_fields, ultra_ethernet, wireshark_fields
from ibscope.decode.batch import Batch, Column
from ibscope.decode.computed import FRAME_FIELDS, PROTOCOL_FIELDS
from ibscope.decode.field import Field, objects
from ibscope.decode.header_fields import Entry
from ibscope.decode.layouts import HEADERS
from ibscope.errors import IbscopeError

_SUMMARY_PARTS = ("source", "destination", "protocol", "info")


def _summary_column(part: str, batch: Batch) -> Column:
    from ibscope.decode.summary import summarise  # Most commands never need it, and start faster without it.

    return Column(np.arange(len(batch)), objects(getattr(summarise(batch), part)))


def _summary_field(part: str) -> Field:
    label = f"The packet list's {part} column"
    return Field(f"summary.{part}", label, "text", compute=partial(_summary_column, part))


_COMPUTED = [
    *FRAME_FIELDS.values(),
    *map(_summary_field, _SUMMARY_PARTS),
    *PROTOCOL_FIELDS.values(),
    ultra_ethernet.TRIMMED,
    ultra_ethernet.CRC_STATUS,
    *wireshark_fields.FIELDS,
]
_WIRESHARK_NAMES = {"malformed": "_ws.malformed"} | {
    f"summary.{part}": f"_ws.col.{part.title()}" for part in _SUMMARY_PARTS
}
_COMPUTED_BY_NAME = {each.name: each for each in _COMPUTED}
for _name, _wireshark in _WIRESHARK_NAMES.items():
    _COMPUTED_BY_NAME[_wireshark] = _COMPUTED_BY_NAME[_wireshark.lower()] = _COMPUTED_BY_NAME[_name]


def entries() -> Iterator[Entry]:
    """Yields every field, in the order of the field reference."""
    yield from (Entry(field, _WIRESHARK_NAMES.get(field.name)) for field in _COMPUTED)
    yield from map(Entry, header_fields.protocol_fields().values())
    for kind in sorted(HEADERS):
        yield from header_fields.header_entries(kind)


def names() -> list[str]:
    return sorted({*_COMPUTED_BY_NAME, *header_fields.names()})


def find(name: str) -> Field | None:
    # Computed fields are tried first, because the index of header fields is slow to make.
    return _COMPUTED_BY_NAME.get(name) or header_fields.find(name)


def unknown(name: str) -> str:
    """Returns the error message for a name that `find` does not know, with a suggestion."""
    if advice := wireshark_fields.instead(name):
        return f"there is no field named {name[:80]!r}; {advice}"
    lower = name.lower()[:80]
    by_ending = [known for known in names() if known.endswith(f".{lower}")]
    close = difflib.get_close_matches(lower, names(), 1, 0.75) or sorted(by_ending, key=len)[:1]
    close = close or difflib.get_close_matches(lower, names(), 1, 0.7)
    hint = f"did you mean {close[0]}?" if close else "`ibscope fields` lists them"
    return f"there is no field named {name[:80]!r}; {hint}"


def field(name: str) -> Field:
    found = find(name)
    if found is None:
        raise IbscopeError(unknown(name))
    return found
