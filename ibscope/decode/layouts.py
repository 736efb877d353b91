"""The field table that the layers generate, and the arrays that the hot loops take from it."""

import json
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.wire.numbers import BTH_SIZE
from ibscope.wire.opcodes import OPCODES

HEADERS: dict[int, dict[str, Any]] = {}
KINDS: dict[str, int] = {}
SIZES = [0] * kinds.COUNT


def add_header(header: dict[str, Any]) -> int:
    """Adds a header's description to the table, and returns the number of its kind."""
    kind = KINDS[header["kind"]] = getattr(kinds, header["kind"], len(SIZES))
    HEADERS[kind] = header
    SIZES[kind : kind + 1] = [header["size"]]
    return kind


for _table in sorted(Path(__file__).with_name("fields").glob("*.json")):
    for _header in json.loads(_table.read_bytes()):
        add_header(_header)
HEADER_SIZES = np.array(SIZES[: kinds.COUNT], np.int32)


def _opcode_table() -> NDArray[np.int32]:
    table = np.zeros((256, slot.OPCODE_WIDTH), np.int32)
    for value, opcode in OPCODES.items():
        headers = [getattr(kinds, name) for name in opcode.headers]
        *starts, end = accumulate((HEADERS[header]["size"] for header in headers), initial=BTH_SIZE)
        places = dict(zip(headers, starts, strict=True))
        row = [
            opcode.verb,
            opcode.begins_message,
            opcode.ends_message,
            opcode.transport == "ud",
            end - BTH_SIZE,
            places.get(kinds.RETH) or places.get(kinds.ATOMICETH, 0),
            places.get(kinds.AETH, 0),
            *headers,
        ]
        table[value, : len(row)] = row
    return table


OPCODE_TABLE = _opcode_table()
