"""Trees printed in bulk are held to each frame's own tree, and that to the frame's bytes."""

import csv
import io
import json
import re
from random import Random
from xml.etree import ElementTree

import numpy as np
import pytest

from ibscope.analysis.passes import Passes
from ibscope.capture import blocks
from ibscope.decode import constants as slot
from ibscope.decode import registry
from ibscope.decode.header_fields import header_entries
from ibscope.decode.strings import strings_of
from ibscope.decode.tree import build_tree
from ibscope.report import dissections, objects, packets, tables
from support import corpus, made
from support.craft import packets_of


@pytest.fixture(scope="module")
def batch():
    """Tunnels, upper layers and FPDUs, of which some are mutated, cut or commented."""
    random = Random(20)
    frames = [bytes(each) for each in corpus.ethernet_extras(random)]
    for name in ("nvme", "nfs3", "smb-direct", "bad-icrc", "cm-rejected"):
        frames += packets_of(made(name))[:8]
    parts = [blocks.section_block(), blocks.interface_block(1, 'port "é"')]
    for frame in frames:
        kept = bytearray(frame[: random.choice([None, None, random.randrange(1, 120)])])
        for _ in range(random.choice([0, 0, 2])):
            kept[random.randrange(min(len(kept), 100))] = random.choice([0, 255, random.randrange(256)])
        comments = [b'<a href="\x1b">', b"\xff\\"][: random.choice([0, 0, 1, 2])]
        parts.append(blocks.packet_block(bytes(kept), len(frame), random.randrange(2**60), 0, comments))
    parts += [blocks.packet_block(each, len(each), 0, 0) for each in packets_of(made("iwarp-markers"))[:20]]
    [whole] = Passes(io.BytesIO(b"".join(parts))).batches()
    return whole


@pytest.fixture(scope="module")
def trees(batch):
    return [build_tree(batch, row) for row in range(len(batch))]


def test_text_has_each_trees_lines(batch, trees):
    expected = [
        "".join(
            f"{top.label}\n" + "".join(f"    {each.label}\n" for each in top.children) for top in tree.nodes
        )
        + "\n"
        for tree in trees
    ]
    assert packets.detailed(batch, True, False).tolist() == expected


def test_a_hex_dump_has_each_source_of_each_tree(batch, trees):
    for dump, tree in zip(packets.detailed(batch, False, True).tolist(), trees, strict=True):
        rows = re.findall(r"^[0-9a-f]{4}  (.{47})   ", dump, re.MULTILINE)
        assert bytes.fromhex(" ".join(rows)) == b"".join(tree.sources)
        assert ("\nReassembled (" in dump) == (len(tree.sources) == 2)


def test_json_has_each_trees_values_with_repeated_fields_as_lists(batch, trees):
    lists = 0
    for line, tree in zip(objects.whole_packets(batch).tolist(), trees, strict=True):
        fields = {}
        for node in tree.fields():
            fields.setdefault(node.name + "_ns" * (registry.field(node.name).type == "time"), []).append(
                node.value
            )
        lists += any(len(values) > 1 for values in fields.values())
        expected = {key: values if len(values) > 1 else values[0] for key, values in fields.items()}
        assert line == json.dumps(json.loads(line) | {"fields": expected}, default=bytes.hex)
    assert lists


@pytest.mark.parametrize(
    "write", [dissections.pdml, lambda batch: dissections.ek(batch, {})], ids=["pdml", "ek"]
)
def test_a_frame_is_written_the_same_among_others_as_alone(batch, write):
    together = write(batch).tolist()
    for row in range(0, len(batch), 4):
        assert [together[row]] == write(batch.take(np.array([row]))).tolist()


def test_a_trees_numbers_are_those_in_the_frames_bytes(batch, trees):
    for row, tree in enumerate(trees):
        expected = []
        for span in batch.spans_of(row):
            data = bytes(batch.data[span[slot.START] : span[slot.LIMIT]])
            for field in (each.field for each in header_entries(span[slot.KIND]) if each.shown):
                if field.type == "uint" and (place := field.places[0]).is_in(data):
                    value = place.number_in(data) * place.scale
                    expected += [(field.name, value)] * bool(value or field.label != "Reserved")
        shown = [(node.name, node.value) for node in tree.fields() if node.stop and type(node.value) is int]
        assert shown == expected


@pytest.mark.parametrize("width", [1, 3])
def test_csv_in_columns_is_the_standard_librarys_with_inert_cells(width):
    random = Random(width)
    for _ in range(100):
        rows = [
            ["".join(random.choices('a1 ,"\n=-@é\u2003', k=random.randrange(3))) for _ in range(width)]
            for _ in range(random.randint(1, 3))
        ]
        expected = io.StringIO()
        csv.writer(expected, lineterminator="\n").writerows([map(tables.inert, row) for row in rows])
        columns = [tables.inert_cells(strings_of(column)) for column in zip(*rows, strict=True)]
        assert tables.csv_columns(columns).data.decode() == expected.getvalue()


def test_any_character_of_the_first_plane_leaves_xml_well_formed():
    every = "".join(chr(each) for each in range(1 << 16) if not 0xD800 <= each < 0xE000)
    [shown] = dissections._in_xml(strings_of([every])).tolist()
    assert "abc" in ElementTree.fromstring(f'<field show="{shown}"/>').get("show")
