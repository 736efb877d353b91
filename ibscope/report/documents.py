"""What --json prints: one object, which opens with the version of its keys."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

VERSION = 1  # keys may be added without a new one


def as_object(value: Any) -> dict[str, Any] | None:
    """Return a flat dataclass with slots as a dictionary; `dataclasses.asdict` is many times slower."""
    return None if value is None else {name: getattr(value, name) for name in value.__slots__}


def _plain(value: Any) -> Any:
    return as_object(value) if hasattr(value, "__dataclass_fields__") else str(value)


def document(members: Mapping[str, Any], indent: int | None = None) -> str:
    return json.dumps({"version": VERSION, **members}, indent=indent, default=_plain)


def long_document(members: Mapping[str, Any], **lists: Iterable[Any]) -> Iterator[str]:
    """Yield a JSON document in pieces. Each list item gets a line, and is made only when it is due."""
    encode = json.JSONEncoder(default=_plain).encode
    yield document(members)[:-1]
    for name, items in lists.items():
        yield f',\n"{name}": ['
        for position, item in enumerate(items):
            yield (",\n" if position else "\n") + encode(item)
        yield "\n]"
    yield "}\n"
