"""Packets under Wireshark's names, in its formats PDML, PSML and ek, and the field list of `-G fields`."""

import json
import time
from collections.abc import Iterator, Mapping
from functools import cache
from html import escape
from typing import Any

import ibscope
from ibscope.capture.constants import CAPTURED, LENGTH, NO_TIME
from ibscope.decode import registry, text
from ibscope.decode.batch import Batch
from ibscope.decode.field import Field
from ibscope.decode.summary import summarise
from ibscope.decode.tree import Node, Tree, build_tree
from ibscope.terminal import printable

_LAYERS = {"iwarp_ddp": "iwarp_ddp_rdmap", "iwarp_rdma": "iwarp_ddp_rdmap"}
_COLUMNS = ("No.", "Time", "Source", "Destination", "Protocol", "Length", "Info")
_TYPES = {"bool": "BOOLEAN", "ipv4": "IPv4", "ipv6": "IPv6", "mac": "ETHER", "bytes": "BYTES"}
_TYPES |= {"time": "RELATIVE_TIME", "date": "ABSOLUTE_TIME", "text": "STRING", "status": "STRING"}


@cache
def _known() -> dict[str, tuple[str, Field]]:
    """Map each field's own name to its name in Wireshark, if it has one, and to the field."""
    return {each.field.name: (each.wireshark or each.field.name, each.field) for each in registry.entries()}


def layer_of(top: Node) -> str:
    """Return the Wireshark protocol that a header belongs to."""
    names = [_known()[node.name][0] for node in (top, *top.children) if node.value is not None]
    prefix = next((name for name in names if "." in name), top.name or "data").partition(".")[0]
    return _LAYERS.get(prefix, prefix)


def _layers(tree: Tree) -> list[tuple[str, list[Node]]]:
    layers: list[tuple[str, list[Node]]] = []
    for top in tree.nodes:
        name = layer_of(top)
        nodes = next((nodes for each, nodes in layers if each == name == "infiniband"), None)
        if nodes is None and layers and layers[-1][0] == name and name.startswith("iwarp"):
            nodes = layers[-1][1]
        if nodes is None:
            layers.append((name, nodes := []))
        nodes += [top, *top.children]
    return layers


def _show(field: Field, value: Any) -> str:
    if isinstance(value, bytes):
        return field.name if field.type == "protocol" else value.hex(":")
    if isinstance(value, str):
        return printable(value)
    return text.formatter(field)(int(value))


def _xml(words: str) -> str:
    return escape(printable(words)).encode("ascii", "xmlcharrefreplace").decode()


def opening(format: str) -> str:
    head = '<?xml version="1.0" encoding="utf-8"?>\n'
    head += f'<{format} version="0" creator="ibscope/{ibscope.__version__}">\n'
    sections = "".join(f"<section>{name}</section>\n" for name in _COLUMNS)
    return head + f"<structure>\n{sections}</structure>\n\n" * (format == "psml")


def psml(batch: Batch, times: list[str]) -> Iterator[str]:
    *columns, info = summarise(batch)
    lengths = batch.records.table[:, LENGTH].tolist()
    for row in zip(batch.numbers.tolist(), times, *columns, lengths, info, strict=True):
        sections = "".join(f"<section>{_xml(str(cell))}</section>\n" for cell in row)
        yield f"<packet>\n{sections}</packet>\n\n"


def pdml(batch: Batch) -> Iterator[str]:
    for row in range(len(batch)):
        tree = build_tree(batch, row)
        number = int(batch.numbers[row])
        length, size = batch.records.table[row, [LENGTH, CAPTURED]].tolist()
        when = 0 if batch.times[row] == NO_TIME else int(batch.times[row])
        general = [(name, n, f"{n:x}") for name, n in (("num", number), ("len", length), ("caplen", size))]
        lines = ["<packet>", f'  <proto name="geninfo" pos="0" showname="General information" size="{size}">']
        for name, show, value in (*general, ("timestamp", text.date(when), text.seconds(when))):
            lines.append(f'    <field name="{name}" pos="0" show="{show}" value="{value}" size="{size}"/>')
        lines.append("  </proto>")
        for layer, nodes in _layers(tree):
            start, stop = nodes[0].start, max(node.stop for node in nodes)
            lines.append(
                f'  <proto name="{layer}" showname="{_xml(nodes[0].label)}"'
                f' size="{stop - start}" pos="{start}">'
            )
            for node in (node for node in nodes if node.value is not None):
                name, field = _known()[node.name]
                value = tree.sources[node.source][node.start : node.stop].hex()
                if value and field.type in ("uint", "bool") and field.bits % 8:
                    value = f"{int(node.value):X}"
                lines.append(
                    f'    <field name="{name}" showname="{_xml(node.label)}" size="{node.stop - node.start}"'
                    f' pos="{node.start}" show="{_xml(_show(field, node.value))}" value="{value}"/>'
                )
            lines.append("  </proto>")
        yield "\n".join([*lines, "</packet>\n\n"])


def _ek_layers(tree: Tree) -> dict[str, Any]:
    layers: dict[str, list[Any]] = {}
    for layer, nodes in _layers(tree):
        found: dict[str, list[Any]] = {}
        for node in (node for node in nodes if node.value is not None):
            name, field = _known()[node.name]
            value = node.value if field.type == "bool" else _show(field, node.value)
            found.setdefault(f"{layer}_{name}".replace(".", "_"), []).append(value)
        layers.setdefault(layer, []).append(_singles(found))
    return _singles(layers)


def _singles(lists: dict[str, list[Any]]) -> dict[str, Any]:
    return {key: values[0] if len(values) == 1 else values for key, values in lists.items()}


def ek(batch: Batch, fields: Mapping[str, Field]) -> Iterator[str]:
    chosen = [(name.replace(".", "_"), f, text.values_by_frame(f, batch)) for name, f in fields.items()]
    for row, when in enumerate(batch.times.clip(0).tolist()):
        layers = {
            key: [each.hex() if field.type == "bytes" else _show(field, each) for each in values[row]]
            for key, field, values in chosen
            if values[row]
        }
        index = {"_index": time.strftime("packets-%F", time.localtime(when // 10**9)), "_type": "doc"}
        packet = {
            "timestamp": str(when // 10**6),
            "layers": layers if fields else _ek_layers(build_tree(batch, row)),
        }
        yield "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in ({"index": index}, packet))


def glossary() -> Iterator[str]:
    for name in registry.names():
        field = registry.field(name)
        if field.type == "protocol":
            yield f"P\t{field.label}\t{name}\n"
        else:
            kind = _TYPES.get(field.type) or f"UINT{min((field.bits + 7) // 8 * 8, 64)}"
            base = ("BASE_HEX" if field.hex else "BASE_DEC") * (field.type == "uint")
            yield f"F\t{field.label}\t{name}\tFT_{kind}\t{name.partition('.')[0]}\t{base}\t0x0\t\n"
