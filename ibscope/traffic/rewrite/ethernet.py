"""Changes the outermost Ethernet header, the one that a port sends: its MACs and its VLAN tags."""

import zlib
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.capture.reader import Records
from ibscope.traffic.rewrite import frames
from ibscope.traffic.rewrite.plan import Plan
from ibscope.wire import numbers as n

_TAGS = (n.ETHERTYPE_VLAN, n.ETHERTYPE_SERVICE_VLAN, n.ETHERTYPE_OLD_QINQ)
_LINK_LOCAL = (n.ETHERTYPE_MAC_CONTROL, n.ETHERTYPE_LLDP)  # never tagged, and sent to fixed MACs
_MACS, _HEADER, _TAGGED = 12, 14, 16


def readdress(records: Records, with_fcs: NDArray[np.bool_], plan: Plan) -> Records:
    """Apply the plan's MACs and VLAN tags. This writes into the data of `records`."""
    table = records.table
    is_ethernet = table[:, record.LINK] == record.LINK_ETHERNET
    rows = np.flatnonzero(is_ethernet & (table[:, record.CAPTURED] >= _HEADER))
    start = table[rows, record.START]
    ethertypes = frames.numbers(records.data, start + _MACS, 2)
    is_forwarded = ~np.isin(ethertypes, _LINK_LOCAL)
    cells = np.frombuffer(records.data, np.uint8)
    for at, mac in ((start[is_forwarded], plan.destination_mac), (start + 6, plan.source_mac)):
        if mac:
            cells[at[:, None] + np.arange(6)] = np.frombuffer(mac, np.uint8)
    if plan.changes_tags:
        is_tagged = np.isin(ethertypes, _TAGS)
        chosen = is_forwarded & (~is_tagged | (table[rows, record.CAPTURED] >= _TAGGED))
        records = _retag(records, rows[chosen], is_tagged[chosen], plan)
        # An ERF header holds the old length, and a pcap file cannot hold frames with and without one.
        records = replace(records, table=records.table.copy())
        records.table[is_ethernet, record.ERF] = -1
    for start, captured in records.table[with_fcs & is_ethernet, : record.CAPTURED + 1].tolist():
        at = start + captured - 4
        records.data[at : at + 4] = zlib.crc32(records.data[start:at]).to_bytes(4, "little")
    return records


def _retag(records: Records, rows: NDArray[np.int64], is_tagged: NDArray[np.bool_], plan: Plan) -> Records:
    start = records.table[rows, record.START]
    # The outer tag is taken off unless one is pushed over it, and then a tag is put on unless none is wanted.
    replaced = is_tagged & (plan.pushed_vlan is None)
    tags = np.where(replaced, frames.numbers(records.data, start + _MACS, 4), n.ETHERTYPE_VLAN << 16)
    vlan = plan.vlan if plan.pushed_vlan is None else plan.pushed_vlan
    if vlan is not None:
        tags = tags & ~0xFFF | vlan
    if plan.priority is not None:
        tags = tags & ~0xE000 | plan.priority << 13
    heads = frames.columns(len(rows), frames.octets(records.data, start, _MACS), (tags, 4))
    body = start + np.where(replaced, _TAGGED, _MACS), frames.ends(records)[rows]
    size = _MACS if plan.removes_vlan else _TAGGED
    return frames.rebuilt(
        records, rows, heads, body, frames.uncaptured(records)[rows], record.LINK_ETHERNET, size
    )
