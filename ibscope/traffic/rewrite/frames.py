"""Building frames anew from columns: a head of new bytes, then a range of the old ones."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.capture.reader import Records
from ibscope.decode.batch import Indexes
from ibscope.traffic.rewrite import edits

_Part = bytes | NDArray[np.uint8] | tuple[NDArray[np.int64], int]


def octets(data: bytearray, starts: Indexes, size: int) -> NDArray[np.uint8]:
    """Return a row of `size` bytes for each start. Bytes past the data's end repeat its last byte."""
    return np.frombuffer(data, np.uint8).take(starts[:, None] + np.arange(size), mode="clip")


def numbers(data: bytearray, starts: Indexes, size: int) -> NDArray[np.int64]:
    return octets(data, starts, size) @ (1 << np.arange(8 * size - 8, -1, -8))


def columns(count: int, *parts: _Part) -> NDArray[np.uint8]:
    """Join parts side by side into rows. A part is constant bytes, rows of bytes, or (numbers, size)."""

    def rows(part: _Part) -> NDArray[np.uint8]:
        if isinstance(part, bytes):
            return np.broadcast_to(np.frombuffer(part, np.uint8), (count, len(part)))
        if isinstance(part, tuple):
            return part[0].astype(">u8").view(np.uint8).reshape(-1, 8)[:, 8 - part[1] :]
        return part

    return np.ascontiguousarray(np.concatenate([rows(part) for part in parts], axis=1))


def derived_macs(
    endings: NDArray[np.uint8], is_ipv4_group: NDArray[np.bool_], is_ipv6_group: NDArray[np.bool_]
) -> NDArray[np.uint8]:
    """Make a MAC from each address's last four bytes: the multicast MAC for a group, or else a local one."""
    macs = columns(len(endings), b"\x02\0", endings)
    macs[is_ipv6_group, :2] = 0x33
    macs[is_ipv4_group, :3] = 0x01, 0x00, 0x5E
    macs[is_ipv4_group, 3] &= 0x7F
    macs[(endings == 255).all(axis=1)] = 255
    return macs


def rebuilt(
    records: Records,
    rows: NDArray[np.int64],
    heads: NDArray[np.uint8],
    body: tuple[NDArray[np.int64], NDArray[np.int64]],
    missing: NDArray[np.int64],
    link: int,
    head_sizes: NDArray[np.int64] | int | None = None,
    tail_sizes: NDArray[np.int64] | int = 0,
) -> Records:
    """Return the records with each of `rows` made anew from its head, its `body` range and a tail.

    `missing` counts each row's uncaptured bytes.
    """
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


def ends(records: Records) -> NDArray[np.int64]:
    return records.table[:, record.START] + records.table[:, record.CAPTURED]


def uncaptured(records: Records) -> NDArray[np.int64]:
    return (records.table[:, record.LENGTH] - records.table[:, record.CAPTURED]).clip(min=0)
