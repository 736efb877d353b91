"""Building frames anew from columns: a head of new bytes, then a range of the old ones."""

from dataclasses import replace
from typing import Any

import numpy as np

from ibscope.capture import constants as record
from ibscope.capture.reader import Records
from ibscope.traffic.rewrite import edits


def octets(data: bytearray, starts: Any, size: int) -> Any:
    """A row of bytes for each start. Those past the data's end repeat its last."""
    return np.frombuffer(data, np.uint8).take(starts[:, None] + np.arange(size), mode="clip")


def numbers(data: bytearray, starts: Any, size: int) -> Any:
    return octets(data, starts, size) @ (1 << np.arange(8 * size - 8, -1, -8))


def columns(count: int, *parts: Any) -> Any:
    """Rows of bytes, joined from constant bytes, from rows of bytes, and from (numbers, size)."""

    def rows(part: Any) -> Any:
        if isinstance(part, bytes):
            return np.broadcast_to(np.frombuffer(part, np.uint8), (count, len(part)))
        if isinstance(part, tuple):
            return part[0].astype(">u8").view(np.uint8).reshape(-1, 8)[:, 8 - part[1] :]
        return part

    return np.ascontiguousarray(np.concatenate([rows(part) for part in parts], axis=1))


def derived_macs(endings: Any, is_ipv4_group: Any, is_ipv6_group: Any) -> Any:
    """The MAC for each address's last four bytes: a group's own, or else a local one."""
    macs = columns(len(endings), b"\x02\0", endings)
    macs[is_ipv6_group, :2] = 0x33
    macs[is_ipv4_group, :3] = 0x01, 0x00, 0x5E
    macs[is_ipv4_group, 3] &= 0x7F
    macs[(endings == 255).all(axis=1)] = 255
    return macs


def rebuilt(
    records: Records,
    rows: Any,
    heads: Any,
    body: tuple[Any, Any],
    missing: Any,
    link: int,
    head_sizes: Any = None,
    tail_sizes: Any = 0,
) -> Records:
    """The records with these rows replaced. `missing` is how many of each one's bytes were not captured."""
    if not len(rows):
        return records
    sizes = heads.shape[1] if head_sizes is None else head_sizes
    data, edges = edits.spliced(
        records.data, heads, *(np.full(len(rows), each, np.int64) for each in (sizes, *body, tail_sizes))
    )
    table = records.table.copy()
    table[rows, record.START], table[rows, record.CAPTURED] = edges[:-1], np.diff(edges)
    table[rows, record.LENGTH] = np.diff(edges) + missing
    table[rows, record.LINK], table[rows, record.ERF] = link, -1
    return replace(records, data=data, table=table)


def ends(records: Records) -> Any:
    return records.table[:, record.START] + records.table[:, record.CAPTURED]


def uncaptured(records: Records) -> Any:
    return np.maximum(records.table[:, record.LENGTH] - records.table[:, record.CAPTURED], 0)
