"""Assigned numbers, against the headers of rdma-core (libibumad-dev and libibverbs-dev)."""

import re
from pathlib import Path

import pytest

from ibscope.wire import names
from ibscope.wire.opcodes import OPCODES

_HEADERS = Path("/usr/include/infiniband")


def _constants(header, prefix):
    if not (_HEADERS / header).exists():
        pytest.skip(f"rdma-core's {header} is not installed")
    found = re.findall(rf"\b{prefix}(\w+)\s*=\s*(0x[0-9a-fA-F]+|\d+)", (_HEADERS / header).read_text())
    return {int(value, 0): name for name, value in reversed(found)}


def _letters(name):
    return re.sub("[^A-Z0-9]", "", name.upper())


def test_opcodes():
    operations = _constants("opcode.h", "IBV_OPCODE_(?!(?:RC|UC|RD|UD)\\b)")
    short = {"COMPARESWAP": "CMPSWAP"}
    assert len(operations) >= 21
    for value, name in operations.items():
        name = _letters(name).removeprefix("RDMA")
        assert _letters(OPCODES[value].name) == "RC" + short.get(name, name)


def test_cm_messages_and_mad_methods():
    theirs = _constants("umad_cm.h", "UMAD_CM_ATTR_")
    assert {value: _letters(theirs[value]) for value in names.CM_MESSAGES} == {
        value: _letters(name) for value, name in names.CM_MESSAGES.items()
    }
    theirs = _constants("umad_sa.h", "UMAD_SA_METHOD_") | _constants("umad_types.h", "UMAD_METHOD_")
    assert {value: _letters(theirs[value]) for value in names.MAD_METHODS} == {
        value: _letters(name) for value, name in names.MAD_METHODS.items()
    }


def test_rates_and_mtus():
    rates = _constants("verbs.h", "IBV_RATE_(?=\\d)")
    assert len(rates) > 20
    assert all(
        names.RATES[code] == name.replace("_GBPS", " Gb/s").replace("_", ".") for code, name in rates.items()
    )
    assert {code: f"{size} bytes" for code, size in _constants("verbs.h", "IBV_MTU_").items()} == names.MTUS
