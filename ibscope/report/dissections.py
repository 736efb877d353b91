"""Packets under Wireshark's names, in its formats PDML, PSML and ek, and the field list of `-G fields`."""

import time
from collections.abc import Iterator, Mapping
from html import escape
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ibscope
from ibscope.capture.constants import CAPTURED, LENGTH, NO_TIME
from ibscope.decode import constants as slot
from ibscope.decode import registry, text
from ibscope.decode.batch import Batch
from ibscope.decode.field import Field
from ibscope.decode.forest import Forest, Leaves
from ibscope.decode.strings import Piece, Strings, numerals, strings_of, weave
from ibscope.decode.summary import summarise
from ibscope.decode.weaving import booleans, decimals, escaped, joined, picked, worded
from ibscope.report.objects import Members, objects_of, quoted
from ibscope.report.wireshark_layers import known_fields, layers_of
from ibscope.terminal import printable

_COLUMNS = ("No.", "Time", "Source", "Destination", "Protocol", "Length", "Info")
_TYPES = {"bool": "BOOLEAN", "ipv4": "IPv4", "ipv6": "IPv6", "mac": "ETHER", "bytes": "BYTES"}
_TYPES |= {"time": "RELATIVE_TIME", "date": "ABSOLUTE_TIME", "text": "STRING", "status": "STRING"}


def _shown(field: Field, values: NDArray[Any]) -> Strings:
    if field.type == "bytes":
        return worded(lambda value: value.hex(":"), values)
    return text.as_strings(field, values != 0 if field.type == "bool" else values)


def _shown_in_tree(leaves: Leaves) -> Strings:
    """Headers that share a field's name show its numbers alike."""
    _, known = known_fields()[leaves.field.name]
    return _shown(known if known.type == leaves.field.type == "uint" else leaves.field, leaves.values)


def _in_xml(strings: Strings) -> Strings:
    return escaped(strings, b"&<>\"'", _xml)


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


def pdml(batch: Batch) -> Strings:
    forest = Forest(batch)
    layers = layers_of(forest)
    starts, stops = forest.extents()
    pieces = []
    for leaves in forest.fields:
        pieces.append(Piece(_pdml_fields(forest, leaves), leaves.branches, between=b""))
        stops[leaves.branches] = np.maximum(stops[leaves.branches], forest.extents_of(leaves)[1])
    starts, ends = starts[layers.heads], stops[layers.heads]
    np.maximum.at(ends, layers.of_branch, stops)
    order = np.argsort(layers.of_branch, kind="stable")
    protos = joined(
        len(layers.heads),
        *('  <proto name="', Piece(strings_of(layers.protocols), picks=layers.picks)),
        *('" showname="', _in_xml(picked(forest.titles(), layers.heads))),
        *('" size="', decimals(ends - starts), '" pos="', decimals(starts), '">\n'),
        Piece(weave(len(forest), pieces), layers.of_branch[order], order, between=b""),
        "  </proto>\n",
    )
    by_frame = Piece(protos, forest.rows[layers.heads], between=b"")
    return joined(len(batch), "<packet>\n", _general_information(batch), by_frame, "</packet>\n\n")


def _general_information(batch: Batch) -> Strings:
    table, times = batch.records.table, np.where(batch.times == NO_TIME, 0, batch.times)
    size = decimals(table[:, CAPTURED])
    numbers = {"num": batch.numbers, "len": table[:, LENGTH], "caplen": table[:, CAPTURED]}
    fields = {name: (decimals(values), worded("{:x}".format, values)) for name, values in numbers.items()}
    fields["timestamp"] = worded(text.date, times), numerals(times, slot.SECONDS, 9)
    parts: list[str | Strings] = ['  <proto name="geninfo" pos="0" showname="General information"']
    parts += [' size="', size, '">\n']
    for name, (show, value) in fields.items():
        parts += [
            f'    <field name="{name}" pos="0" show="',
            show,
            '" value="',
            value,
            '" size="',
            size,
            '"/>\n',
        ]
    return joined(len(batch), *parts, "  </proto>\n")


def _pdml_fields(forest: Forest, leaves: Leaves) -> Strings:
    name, field = known_fields()[leaves.field.name]
    starts, stops = forest.extents_of(leaves)
    data, edges = forest.bytes_of(leaves)
    value = Piece(Strings(data.hex().encode(), 2 * edges))
    if field.type in ("uint", "bool") and field.bits % 8:  # Its bytes hold other fields too.
        rows = np.flatnonzero(np.diff(edges))
        numbers = leaves.values != 0 if leaves.field.type == "bool" else leaves.values
        value = Piece(worded("{:X}".format, numbers[rows]), rows)
    return joined(
        len(starts),
        *(f'    <field name="{name}" showname="', _in_xml(leaves.labels())),
        *('" size="', decimals(stops - starts), '" pos="', decimals(starts)),
        *('" show="', _in_xml(_shown_in_tree(leaves)), '" value="', value, '"/>\n'),
    )


def ek(batch: Batch, fields: Mapping[str, Field]) -> Strings:
    times = batch.times.clip(0)
    days = worded(lambda second: time.strftime("%F", time.localtime(second)), times // 10**9)
    return joined(
        len(batch),
        *('{"index":{"_index":"packets-', days, '","_type":"doc"}}\n'),
        *('{"timestamp":"', decimals(times // 10**6)),
        *('","layers":', _ek_chosen(batch, fields) if fields else _ek_layers(Forest(batch)), "}\n"),
    )


def _ek_chosen(batch: Batch, fields: Mapping[str, Field]) -> Strings:
    members = []
    for name, field in fields.items():
        rows, values = field.column(batch)
        shown = (text.as_strings if field.type in ("bytes", "protocol") else _shown)(field, values)
        having, lines = np.unique(rows, return_inverse=True)
        lists = joined(len(having), "[", Piece(quoted(shown), lines), "]")
        members.append(Members(name.replace(".", "_"), having, lists))
    return objects_of(len(batch), np.arange(len(batch)), members, ",", ":")


def _ek_layers(forest: Forest) -> Strings:
    layers = layers_of(forest)
    members = []
    for leaves in forest.fields:
        name, field = known_fields()[leaves.field.name]
        values = booleans(leaves.values) if field.type == "bool" else quoted(_shown_in_tree(leaves))
        picks = layers.picks[layers.of_branch[leaves.branches]]
        for pick in np.flatnonzero(np.bincount(picks)).tolist():
            chosen, key = np.flatnonzero(picks == pick), f"{layers.protocols[pick]}_{name}".replace(".", "_")
            members.append(Members(key, leaves.branches[chosen], picked(values, chosen)))
    objects = objects_of(len(layers.heads), layers.of_branch, members, ",", ":")
    chosen_layers = (np.flatnonzero(layers.picks == pick) for pick in range(len(layers.protocols)))
    members = [
        Members(protocol, chosen, picked(objects, chosen))
        for protocol, chosen in zip(layers.protocols, chosen_layers, strict=True)
    ]
    return objects_of(len(forest.batch), forest.rows[layers.heads], members, ",", ":")


def glossary() -> Iterator[str]:
    for name in registry.names():
        field = registry.field(name)
        if field.type == "protocol":
            yield f"P\t{field.label}\t{name}\n"
        else:
            kind = _TYPES.get(field.type) or f"UINT{min((field.bits + 7) // 8 * 8, 64)}"
            base = ("BASE_HEX" if field.hex else "BASE_DEC") * (field.type == "uint")
            yield f"F\t{field.label}\t{name}\tFT_{kind}\t{name.partition('.')[0]}\t{base}\t0x0\t\n"
