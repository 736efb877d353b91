"""The field reference."""

import fnmatch
from collections.abc import Iterator
from typing import Any

from ibscope.decode import registry
from ibscope.report.columns import aligned

_MOST_FIELDS_WITH_VALUES = 3


def matching_fields(pattern: str | None) -> list[dict[str, Any]]:
    """Return the fields with `pattern` in a name or description. With * or ? it must match a name."""
    described: dict[str, dict[str, Any]] = {}
    for entry in registry.entries():
        field = entry.field
        known = described.setdefault(
            field.name,
            {
                "name": field.name,
                "also": [],
                "type": field.type,
                "bits": field.bits if field.places and field.type == "uint" else None,
                "description": field.label,
                "values": dict(field.enum or {}),
            },
        )
        known["also"] += [
            name
            for name in (entry.wireshark, *entry.aliases)
            if name not in (None, field.name, *known["also"])
        ]
    wanted = (pattern or "").lower()
    short = wanted.removeprefix("infiniband.")

    def matches(field: dict[str, Any]) -> bool:
        names = [name.lower() for name in (field["name"], *field["also"])]
        if any(character in wanted for character in "*?"):
            return any(fnmatch.fnmatchcase(name, wanted) for name in names)
        return short == field["name"] or any(
            wanted in words for words in (*names, field["description"].lower())
        )

    return [field for field in described.values() if matches(field)]


def as_table(fields: list[dict[str, Any]]) -> Iterator[str]:
    rows = [
        (
            field["name"],
            f"{field['type']}{field['bits'] or ''}",
            field["description"],
            ", ".join(field["also"]),
        )
        for field in fields
    ]
    yield from aligned([("Field", "Type", "Description", "Also named"), *rows], widest=36)
    for field in fields if len(fields) <= _MOST_FIELDS_WITH_VALUES else ():
        if field["values"]:
            yield f"\nValues of {field['name']}:\n"
            numbered = field["type"] != "status"
            yield from aligned(
                [("", str(value) * numbered, words) for value, words in field["values"].items()], right=(1,)
            )
