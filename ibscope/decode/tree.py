"""One frame's field tree, read through the same table as the columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import kinds, registry, text
from ibscope.decode.batch import Batch
from ibscope.decode.computed import PROBLEMS, STATUSES
from ibscope.decode.field import Field, text_of
from ibscope.decode.header_fields import header_entries
from ibscope.decode.layouts import HEADERS

_SHOWN_BYTES = 24
_FRAME_FIELDS = (
    "frame.number",
    "frame.time_epoch",
    "frame.time_relative",
    "frame.time_delta",
    "frame.len",
    "frame.cap_len",
    "frame.cut",
    "frame.interface_name",
    "frame.comment",
    "carrier",
    "malformed",
)
_COMPUTED_UNDER = {
    **dict.fromkeys(range(kinds.BTH, kinds.MRC_BTH + 1), ("payload.len", "icrc.status")),
    kinds.OPA_16B: ("opa.16b.slid", "opa.16b.dlid"),
    kinds.UET: ("uet.trimmed", "uet.crc.status"),
    kinds.TCP: ("tcp.stream", "tcp.seq", "tcp.ack", "tcp.len"),
}
_STATUS_OF = {kinds.ICRC: "icrc.status", kinds.VCRC: "vcrc.status"}


@dataclass
class Node:
    """One line of the tree. `start` and `stop` index `Tree.sources[source]`; `value` is a Python value."""

    label: str
    name: str = ""
    value: Any = None
    source: int = 0
    start: int = 0
    stop: int = 0
    children: list["Node"] = field(default_factory=list)


class Tree(NamedTuple):
    nodes: list[Node]
    sources: list[bytes]  # the frame, then what was reassembled in it

    def fields(self) -> Iterator[Node]:
        return (node for top in self.nodes for node in (top, *top.children) if node.value is not None)


def build_tree(batch: Batch, row: int) -> Tree:
    frame_start, captured, length = batch.records.table[row, : record.LENGTH + 1].tolist()
    frame = Node(
        f"Frame {batch.numbers[row]}: {length} bytes on the wire, {captured} captured", stop=captured
    )
    frame.children = [node for name in _FRAME_FIELDS for node in _computed(batch, row, name)]
    if (problem := int(batch.facts[row, slot.PROBLEM])) > slot.LAST_MALFORMED:
        frame.children.append(Node(f"Not decoded: {PROBLEMS[problem]}"))
    spans = _shown(batch.spans_of(row))
    copied = [span for span in spans if span[slot.START] >= frame_start + captured]
    starts = [frame_start, *(span[slot.START] for span in copied[:1])]
    stops = [frame_start + captured, *([max(span[slot.STOP] for span in copied)] if copied else [])]
    nodes = [frame]
    for span in spans:
        source = int(span[slot.START] >= stops[0])
        nodes.append(_header(batch, row, span))
        for node in (nodes[-1], *nodes[-1].children):
            node.source = source
            node.start, node.stop = max(node.start - starts[source], 0), max(node.stop - starts[source], 0)
    return Tree(nodes, [bytes(batch.data[start:stop]) for start, stop in zip(starts, stops, strict=True)])


def _shown(spans: list[list[int]]) -> list[list[int]]:
    """Returns the spans to show, without a payload that an upper layer has taken apart."""
    starts = [span[slot.START] for span in spans if span[slot.KIND] >= kinds.COUNT]
    return [
        span
        for span in spans
        if span[slot.KIND] != kinds.DATA
        or not any(span[slot.START] <= each < span[slot.STOP] for each in starts)
    ]


def _header(batch: Batch, row: int, span: list[int]) -> Node:
    kind, _, start, stop, limit, note = span
    header = HEADERS[kind]
    data = bytes(batch.data[start:limit])
    children = [
        node
        for entry in header_entries(kind)
        if entry.shown and (node := _leaf(entry.field, data, start, stop))
        if node.value or entry.field.label != "Reserved"
    ]
    if kinds.DATA <= kind < kinds.COUNT and len(children) == 1:
        [node] = children
        if kind == kinds.MPA_CRC:
            node.label += f" [{STATUSES[note]}]"
            node.children.append(Node(f"MPA CRC status: {STATUSES[note]}", "mpa.crc.status", STATUSES[note]))
        elif kind in _STATUS_OF:
            for status in _computed(batch, row, _STATUS_OF[kind]):
                node.label += f" [{status.value}]"
                node.children += [status] if kind == kinds.VCRC else []
        elif kind == kinds.DATA and note > stop - start:
            node.label += f" of {note} on the wire"
        return node
    if kind != kinds.TCP or start == batch.facts[row, slot.TCP]:
        children += [
            node for name in _COMPUTED_UNDER.get(kind, ()) for node in _computed(batch, row, name)[:1]
        ]
    cut = " [cut short]" if stop - start < header["size"] else ""
    return Node(header["title"] + cut, next(iter(header["protocols"]), ""), None, 0, start, stop, children)


def _leaf(field: Field, data: bytes, start: int, stop: int) -> Node | None:
    [place] = field.places
    first = place.offset // 8
    end = (place.offset + place.bits + 7) // 8 if place.bits else stop - start
    if end <= first or not place.is_in(data):
        return None
    raw: Any = data[first:end]
    if field.type not in ("bytes", "ipv6"):
        raw = text_of(raw) if field.type == "text" else place.number_in(data) * place.scale
    return _node(field, raw, start + first, start + end)


def _computed(batch: Batch, row: int, name: str) -> list[Node]:
    field = registry.field(name)
    rows, values = field.column(batch)
    first, last = np.searchsorted(rows, (row, row + 1))
    return [_node(field, raw) for raw in values[first:last].tolist()]


def _node(field: Field, raw: Any, start: int = 0, stop: int = 0) -> Node:
    value = (
        text.formatter(field)(raw)
        if field.type in text.TYPES_AS_TEXT
        else bool(raw)
        if field.type == "bool"
        else raw
    )
    return Node(f"{field.label}: {_describe(field, raw)}", field.name, value, 0, start, stop)


def _describe(field: Field, raw: Any) -> str:
    if field.type == "bytes":
        shown = raw[:_SHOWN_BYTES].hex() + ("…" if len(raw) > _SHOWN_BYTES else "")
        return f"{shown} ({len(raw)} {'byte' if len(raw) == 1 else 'bytes'})"
    shown = text.formatter(field)(raw)
    if field.name == "frame.time_epoch":
        return f"{shown} ({datetime.fromtimestamp(raw // 1_000_000_000, UTC):%Y-%m-%d %H:%M:%S} UTC)"
    if field.type != "uint":
        return shown
    if field.enum and raw in field.enum:
        return f"{field.enum[raw]} ({shown})"
    if field.hex:
        shown = f"0x{raw:0{(field.bits + 3) // 4}x}"
        return f"{shown} ({raw})" if raw > 9 and field.bits <= 24 else shown
    return f"{shown} (0x{raw:04x})" if field.name.endswith("_key") else shown
