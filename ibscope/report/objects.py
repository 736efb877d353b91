"""Packets as JSON objects. A field with several values in a frame is a list; one with none is null."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ibscope.capture import constants as record
from ibscope.decode import registry, text
from ibscope.decode.batch import Batch
from ibscope.decode.field import Field
from ibscope.decode.summary import summarise
from ibscope.decode.tree import build_tree

_encode = json.JSONEncoder(default=bytes.hex).encode


def _key(name: str, field: Field) -> str:
    return f"{name}_ns" if field.type == "time" else name


def _value(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values or None


def chosen_fields(batch: Batch, fields: Mapping[str, Field]) -> Iterator[str]:
    keys = [_key(name, field) for name, field in fields.items()]
    for frame in zip(*(text.values_by_frame(field, batch) for field in fields.values()), strict=True):
        yield _encode(dict(zip(keys, map(_value, frame), strict=True)))


def whole_packets(batch: Batch) -> Iterator[str]:
    for row, (source, destination, protocol, info) in enumerate(zip(*summarise(batch), strict=True)):
        fields: dict[str, list[Any]] = {}
        for node in build_tree(batch, row).fields():
            fields.setdefault(_key(node.name, registry.field(node.name)), []).append(node.value)
        time = int(batch.times[row])
        yield _encode(
            {
                "frame": int(batch.numbers[row]),
                "time_ns": None if time == record.NO_TIME else time,
                "length": int(batch.records.table[row, record.LENGTH]),
                "source": source,
                "destination": destination,
                "protocol": protocol,
                "info": info,
                "fields": {name: _value(values) for name, values in fields.items()},
            }
        )
