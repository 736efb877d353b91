"""Derives the field table from the layers, so that reading a capture need not import Scapy.

After changing a layer, run: python -m ibscope.layers.table
"""

import json
import runpy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ibscope.layers import offset_table
from ibscope.layers.declaration import (
    DECLARATIONS,
    SAME,
    Declaration,
    Header,
    Spec,
    View,
    When,
    layout,
    size_of,
)

FOLDER = Path(__file__).parent.parent / "decode" / "fields"
_KINDS = runpy.run_path(str(FOLDER.with_name("kinds.py")))  # importing it would need the table


def _wireshark_name(declaration: Declaration, name: str, spec: Spec) -> str | None:
    if spec.wireshark is None or spec.wireshark[0] not in (SAME, "."):
        return spec.wireshark
    suffix = f".{name}" if spec.wireshark == SAME else spec.wireshark
    return declaration.wireshark and declaration.wireshark + suffix


def _views(declaration: Declaration) -> Iterator[tuple[View, str | None]]:
    """Yields every field as a view, with the name of its Scapy field if it has one."""
    for declared in declaration.layer.fields_desc if declaration.layer else ():
        if declared.name in declaration.borrowed:
            name, spec = declaration.borrowed[declared.name]
            yield View(name, declared.name, spec, shown=True), declared.name
        elif hasattr(declared, "spec"):
            yield View(declared.name, declared.name, declared.spec, shown=True), declared.name
    yield from ((view, None) for view in declaration.views)


def _fields(declaration: Declaration) -> Iterator[dict[str, Any]]:
    places: dict[str | None, tuple[int, int]] = {None: (0, 0)}
    littles: set[str | None] = set()
    for declared, offset, bits in layout(declaration.layer) if declaration.layer else ():
        places[declared.name] = offset, bits
        if hasattr(declared, "spec") and declared.spec.little:
            littles.add(declared.name)

    def place(of: str | None, skip: int, bits: int | None) -> list[int]:
        return [places[of][0] + skip, bits or places[of][1]]

    def condition(when: When) -> list[Any]:
        where, values = place(when.of, when.skip, when.bits), list(when.values)
        if when.of in littles and not when.bits:
            values = [int.from_bytes(value.to_bytes(where[1] // 8, "little")) for value in values]
        elif when.of in littles and when.bits:
            assert when.skip % 8 + when.bits <= 8, f"a condition on part of {when.of} must lie in one byte"
            where[0] += 8 - 2 * (when.skip % 8) - when.bits
        return [*where, values, when.negated]

    for view, attribute in _views(declaration):
        spec, where = view.spec, place(view.of, view.skip, view.bits)
        little = spec.little and [0, where[1]]
        if view.of in littles:
            where, little = list(places[view.of]), [view.skip, where[1]]
        entry = {
            "name": ".".join(filter(None, [declaration.prefix, view.name])),
            "wireshark": _wireshark_name(declaration, view.name, spec),
            "aliases": spec.alias and spec.alias.split(),
            "attribute": attribute,
            "label": spec.label,
            "type": spec.type,
            "place": where,
            "little": little,
            "when": [condition(when) for when in view.when],
            "hex": spec.hex,
            "scale": spec.scale != 1 and spec.scale,
            "enum": spec.enum,
            "shown": view.shown,
        }
        yield {key: value for key, value in entry.items() if value}


def describe(declaration: Declaration) -> dict[str, Any]:
    layer = declaration.layer
    return {
        "kind": declaration.kind,
        "title": declaration.title,
        "layer": layer and layer.__name__,
        "size": size_of(layer) if layer and issubclass(layer, Header) else 0,
        "protocols": list(declaration.protocols),
        "fields": sorted(_fields(declaration), key=lambda entry: entry["place"][0]),
    }


def render() -> dict[Path, str]:
    """Returns the text of each JSON file: one for the scanner's headers, and one for each other module."""
    files: dict[str, list[str]] = {}
    for declaration in sorted(DECLARATIONS, key=lambda declaration: declaration.kind):
        package, _, module = declaration.module.rpartition(".")
        if declaration.kind in _KINDS or package == __package__:
            head = describe(declaration)
            lines = ",\n".join(f"  {json.dumps(entry)}" for entry in head.pop("fields"))
            headers = files.setdefault("core" if declaration.kind in _KINDS else module, [])
            headers.append(f'{json.dumps(head)[:-1]}, "fields": [\n{lines}\n]}}')
    return {FOLDER / f"{name}.json": "[\n" + ",\n".join(each) + "\n]\n" for name, each in files.items()}


if __name__ == "__main__":
    offset_table.PATH.write_text(offset_table.render(), encoding="ascii")
    rendered = render()
    for path in set(FOLDER.glob("*.json")) - set(rendered):
        path.unlink()
    for path, text in rendered.items():
        path.write_text(text, encoding="ascii")
