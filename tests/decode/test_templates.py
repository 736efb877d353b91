"""A frame that follows one like it, and so may skip the scanner's walk, gets what it would get alone."""

from random import Random

import numpy as np
import pytest

from fuzz.target import named
from ibscope import engine
from ibscope.capture import constants as record
from ibscope.capture.reader import Reader
from ibscope.decode import constants as slot
from ibscope.decode.decode_as import parse_rules
from ibscope.decode.scanner import Scanner
from support import ROOT, SAMPLES, craft

_HEADER_BYTES = 140
_PLACES = [record.START, record.ERF]


def _models(tmp_path):
    """Yield a frame of each distinct stack of headers: its bytes, and its record as if it began at 0."""
    wrapped = [craft.saved(tmp_path, seed, f"{at}.pcap") for at, seed in enumerate(named("wrappers").seeds())]
    seen, scanner = set(), Scanner(parse_rules(()).udp)
    for path in (*SAMPLES, *sorted(ROOT.glob("pcaps/*.pcap")), *wrapped):
        with Reader(path) as reader:
            records = next(iter(reader))
        for entry in records.table[:40]:
            stack = tuple(scanner.scan(records.data, entry[None].copy())[0][:, slot.KIND])
            if stack not in seen:
                seen.add(stack)
                first = entry[record.ERF if entry[record.ERF] >= 0 else record.START]
                data = records.data[first : entry[record.START] + entry[record.CAPTURED]]
                yield data, _moved(entry, -first)


def _moved(entry, distance):
    moved = entry.copy()
    moved[_PLACES] += np.where(entry[_PLACES] >= 0, distance, 0)
    return moved


def _variants(data, random, share):
    """The frame itself, each bit of its headers flipped, and pairs of bytes set to what steers elsewhere."""
    yield data
    steering = [0, 0x0800, 0x86DD, 0x8100, 0x8915, 0x6558, 4789, 4791, 4793, 0x6000, 0xC600, 0x6400]
    for at in range(min(len(data), _HEADER_BYTES) - 1):
        changes = [bytes([data[at] ^ 1 << bit, data[at + 1]]) for bit in range(8)]
        for change in changes + [each.to_bytes(2) for each in steering if at % 2 == 0]:
            if random.random() < share:
                yield data[:at] + change + data[at + 2 :]
    for at in range(20, min(len(data), _HEADER_BYTES) - 24, 2):  # IPoIB, wherever a payload may begin
        if random.random() < 5 * share:
            yield data[:at] + b"\x08\0\0\0\x45\0" + (len(data) - at - 8).to_bytes(2) + data[at + 8 :]


@pytest.mark.parametrize("rules", [(), ("udp.port==49152,vxlan", "udp.port==4793,roce")])
def test_no_change_to_a_header_is_missed(tmp_path, pytestconfig, rules):
    scanner, random = Scanner(parse_rules(rules).udp), Random(1)
    share = 0.005 if engine.name() == "python" else 1 if pytestconfig.getoption("--exhaustive") else 0.2
    models = list(_models(tmp_path))
    assert len(models) > 60
    for data, entry in models:
        for snap in (len(data), min(len(data), 96)):
            entry[record.CAPTURED] = max(snap - entry[record.START], 0)
            table = np.stack([_moved(entry, 16), _moved(entry, 32 + snap)])
            for variant in _variants(data[:snap], random, share):
                chunk = bytearray(16) + data[:snap] + bytes(16) + variant
                spans, facts, _ = scanner.scan(chunk, table)
                own_spans, own_facts, _ = scanner.scan(chunk, table[1:])
                own_spans[:, slot.ROW] = 1
                assert facts[1:].tobytes() == own_facts.tobytes(), variant.hex()
                assert spans[spans[:, slot.ROW] == 1].tobytes() == own_spans.tobytes(), variant.hex()
