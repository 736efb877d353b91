"""Compares every field that ibscope and tshark both name, frame by frame."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import ibscope
from ibscope.analysis.passes import Passes
from ibscope.decode import kinds, registry
from ibscope.report.tables import Style, field_lines
from support import tshark_fields, tshark_names

_TRUTHS = {"True": "1", "False": "0"}  # since tshark 4.2


class Difference(NamedTuple):
    name: str
    ours: str
    theirs: str
    packet: ibscope.Packet
    file: str


class Excuse(NamedTuple):
    """`names` are field names or their beginnings."""

    reason: str
    names: str
    applies: Callable[[Difference], bool]

    def covers(self, difference):
        return difference.name.startswith(tuple(self.names.split()) or "") and self.applies(difference)


@cache
def shared_names(*prefixes):
    """Those that start so; without a prefix, those of the headers up to the transport."""
    theirs = tshark_names()
    names = [name for name in registry.names() if theirs.get(name, "FT_PROTOCOL") != "FT_PROTOCOL"]
    # test_filters_against_tshark.py compares these.
    names = [name for name in names if not name.startswith(("_ws.expert", "frame.protocols", "tcp.analysis"))]
    if prefixes:
        return [name for name in names if name.startswith(prefixes)]
    names = [name for name in names if not name.startswith("opa.")]  # test_omni_path.py compares those
    return [name for name in names if all(place.kind < kinds.COUNT for place in registry.field(name).places)]


def compare(path, *arguments, prefixes=()):
    """The names that had equal values somewhere, and the differences."""
    names = shared_names(*prefixes)
    fields = [registry.field(name) for name in names]
    ours = (
        b"".join(field_lines(batch, fields, Style()) for batch in Passes(path).batches(None, fields))
        .decode()
        .splitlines()
    )
    theirs = tshark_fields(path, names, *arguments)
    equal, differences = set(), []
    for packet, line, cells in zip(ibscope.open(path), ours, theirs, strict=True):
        for name, our, their in zip(names, line.split("\t"), cells, strict=True):
            their = ",".join(_TRUTHS.get(value, value) for value in their.split(","))
            if our != their:
                differences.append(Difference(name, our, their, packet, path.name))
            elif our:
                equal.add(name)
    return equal, differences


def unexcused(differences, excuses):
    return [each for each in differences if not any(excuse.covers(each) for excuse in excuses)]
