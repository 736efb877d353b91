"""Packets as JSON objects. A field with several values in a frame is a list; one with none is null."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.decode import text
from ibscope.decode.batch import Batch, Indexes
from ibscope.decode.field import Field
from ibscope.decode.forest import Forest
from ibscope.decode.strings import Piece, Strings, weave
from ibscope.decode.summary import summary_pieces
from ibscope.decode.weaving import booleans, decimals, escaped, joined, runs, stacked, where, worded


class Members(NamedTuple):
    """The values that one key has in many objects. An object consists of parts, such as a frame's headers."""

    key: str
    parts: Indexes  # each value's part, ascending
    values: Strings


def quoted(strings: Strings) -> Strings:
    return joined(len(strings.edges) - 1, '"', escaped(strings, b'"\\', _escape), '"')


def _escape(words: str) -> str:
    return json.encoder.encode_basestring_ascii(words)[1:-1]


def _encoded(field: Field, values: NDArray[Any]) -> Strings:
    if field.type in ("uint", "time"):
        return decimals(values)
    if field.type == "bool":
        return booleans(values)
    if field.type in text.TYPES_AS_TEXT:
        return quoted(text.as_strings(field, values))
    if field.type == "text":
        return worded(json.encoder.encode_basestring_ascii, values)
    return joined(len(values), '"', worded(bytes.hex, values), '"')


def _key(name: str, field: Field) -> str:
    return f"{name}_ns" if field.type == "time" else name


def _listed(count: int, values: Piece) -> Strings:
    """Returns each line's one value, or a list of its several, or null."""
    assert values.rows is not None
    counts = np.bincount(values.rows, minlength=count)
    return joined(count, where(counts > 1, "["), values, where(counts > 1, "]"), where(counts == 0, "null"))


def objects_of(
    count: int, owners: Indexes, members: Sequence[Members], comma: str = ", ", colon: str = ": "
) -> Strings:
    """Returns `count` objects. `owners` has the object of each part.

    Keys are in the order of their parts, and within a part in the order of `members`. A key that an object
    has several times stands where it comes first, with a list of all its values.
    """
    sharing: dict[str, list[int]] = {}
    for position, each in enumerate(members):
        sharing.setdefault(each.key, []).append(position)
    pieces: dict[int, Piece] = {}
    for key, positions in sharing.items():
        merged = _merged(count, owners, [members[position] for position in positions], comma)
        for position, piece in zip(positions, merged, strict=True):
            pieces[position] = piece._replace(before=f"{comma}{json.dumps(key)}{colon}".encode())
    parts = weave(len(owners), [pieces[position] for position in range(len(members))])
    order = np.argsort(owners, kind="stable")
    data, edges = weave(count, [Piece(parts, owners[order], order, between=b"")])
    return joined(count, "{", runs(data, edges[:-1] + len(comma), edges[1:]), "}")


def _merged(count: int, owners: Indexes, members: Sequence[Members], comma: str) -> list[Piece]:
    """Returns a piece for each member of one key. Of an object's parts, only the first has a value."""
    parts = np.concatenate([each.parts for each in members])
    objects = owners[parts]
    if np.bincount(objects).max(initial=0) <= 1:
        return [Piece(each.values, each.parts) for each in members]
    order = np.lexsort((parts, objects))
    values = stacked([each.values for each in members])
    lists = _listed(count, Piece(values, objects[order], order, between=comma.encode()))
    is_first = np.zeros(len(parts), bool)
    is_first[order] = np.diff(objects[order], prepend=-1) != 0
    firsts = np.split(is_first, np.cumsum([len(each.parts) for each in members[:-1]], dtype=np.int64))
    return [
        Piece(lists, each.parts[kept], owners[each.parts[kept]])
        for each, kept in zip(members, firsts, strict=True)
    ]


def _flat_objects(count: int, columns: Mapping[str, Strings]) -> Strings:
    parts: list[str | Strings] = []
    for key, values in columns.items():
        parts += [f"{', ' if parts else '{'}{json.dumps(key)}: ", values]
    return joined(count, *parts, "}")


def chosen_fields(batch: Batch, fields: Mapping[str, Field]) -> Strings:
    columns = {}
    for name, field in fields.items():
        rows, values = field.column(batch)
        columns[_key(name, field)] = _listed(len(batch), Piece(_encoded(field, values), rows, between=b", "))
    return _flat_objects(len(batch), columns)


def whole_packets(batch: Batch) -> Strings:
    count, forest = len(batch), Forest(batch)
    source, destination, protocol, info = summary_pieces(batch)
    timed = np.flatnonzero(batch.times != record.NO_TIME)
    fields = [
        Members(_key(each.field.name, each.field), each.branches, _encoded(each.field, each.values))
        for each in forest.fields
    ]
    columns = {
        "frame": decimals(batch.numbers),
        "time_ns": _listed(count, Piece(decimals(batch.times[timed]), timed)),
        "length": decimals(batch.records.table[:, record.LENGTH]),
        "source": quoted(joined(count, source)),
        "destination": quoted(joined(count, destination)),
        "protocol": quoted(joined(count, protocol)),
        "info": quoted(joined(count, *info)),
        "fields": objects_of(count, forest.rows, fields),
    }
    return _flat_objects(count, columns)
