"""The generated header offsets, and PSN arithmetic."""

import re
from pathlib import Path

import pytest

from ibscope.layers import offset_table
from ibscope.wire import psn


def test_the_offsets_are_current():
    assert offset_table.PATH.read_text() == offset_table.render(), "run: python -m ibscope.layers.table"


@pytest.mark.parametrize(
    ("later", "earlier", "distance"),
    [
        (5, 3, 2),
        (3, 5, -2),
        (1, 0xFFFFFF, 2),
        (0xFFFFFF, 1, -2),
        (0x7FFFFF, 0, 0x7FFFFF),
        (0x800000, 0, -0x800000),
    ],
)
def test_psns_are_compared_the_short_way_round(later, earlier, distance):
    assert psn.psn_distance(later, earlier) == distance
    assert psn.unwrap_psn(later, (3 << 24) + earlier) == (3 << 24) + earlier + distance


def test_both_engines_have_the_same_psn_constants():
    declared = re.findall(r"PSN_\w+ = .*", Path(psn.__file__).with_suffix(".pxd").read_text())
    assert declared == re.findall(r"PSN_\w+ = .*?(?=  #|$)", Path(psn.__file__).read_text(), re.MULTILINE)
