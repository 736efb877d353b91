"""Takes off mirror, tunnel and capture headers, leaving plain Ethernet frames that a port can send."""

from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.capture.reader import Records
from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.decode.batch import Batch
from ibscope.decode.samples import datagrams
from ibscope.traffic.rewrite import frames
from ibscope.wire import numbers as n

_TAGS = (kinds.MPLS, kinds.VNTAG, kinds.ARISTA)
_BEFORE_TAGS = (kinds.ETHERNET, kinds.VLAN, kinds.SERVICE_VLAN)
_WRAPPERS = (
    *(kinds.COOKED, kinds.COOKED_2, kinds.LOOPBACK, kinds.IPOIB_CAPTURE, kinds.IPOIB),
    *(kinds.GRE, kinds.ERSPAN_1, kinds.ERSPAN_2, kinds.ERSPAN_3, kinds.VXLAN),
    *(kinds.GENEVE, kinds.NVIDIA_MIRROR, kinds.SFLOW_SAMPLE, *_TAGS),
)
_ETHERTYPES = np.zeros(kinds.COUNT, np.int64)
_ETHERTYPES[[kinds.IPV4, kinds.IPV6, kinds.GRH]] = n.ETHERTYPE_IPV4, n.ETHERTYPE_IPV6, n.ETHERTYPE_ROCE
_ETHERTYPES[[kinds.VLAN, kinds.SERVICE_VLAN]] = n.ETHERTYPE_VLAN, n.ETHERTYPE_SERVICE_VLAN
_ETHERTYPES[[kinds.ARP, kinds.LLDP]] = n.ETHERTYPE_ARP, n.ETHERTYPE_LLDP


def unwrap(batch: Batch, keeps_infiniband: bool, left_out: Counter[str]) -> Records:
    """Return the batch's records as plain Ethernet frames, and count in `left_out` those that cannot be."""
    records, table = batch.records, batch.records.table
    is_native = table[:, record.LINK] == record.LINK_INFINIBAND
    is_plain = (table[:, record.LINK] == record.LINK_ETHERNET) & (table[:, record.ERF] < 0)
    if batch.kinds.isdisjoint(_WRAPPERS) and is_plain.all():
        return records
    is_native &= batch.facts[:, slot.ETHERNET] != table[:, record.START]  # ibdump mislabels Ethernet frames.
    kind, start, limit = _innermost(batch)
    missing = np.where(limit == frames.ends(records), frames.uncaptured(records), 0)
    if kinds.SFLOW_SAMPLE in batch.kinds:
        for row, (first, *_) in datagrams(batch.data, batch.spans):
            is_cut = limit[row] == first.start + first.captured
            missing[row] = first.length - first.captured if is_cut else 0
    has_ethernet, needs_ethernet = (kind == kinds.ETHERNET) & ~is_native, (_ETHERTYPES[kind] > 0) & ~is_native

    rows = np.flatnonzero(has_ethernet)
    table = table.copy()
    table[rows, record.START], table[rows, record.CAPTURED] = start[rows], (limit - start)[rows]
    table[rows, record.LENGTH] = (limit - start + missing)[rows]
    table[rows, record.LINK], table[rows, record.ERF] = record.LINK_ETHERNET, -1

    rows = np.flatnonzero(needs_ethernet)
    table[rows, record.ERF] = -1
    heads = frames.columns(len(rows), *_macs(batch, rows), (_ETHERTYPES[kind[rows]], 2))
    body = start[rows], limit[rows]
    records = frames.rebuilt(
        replace(records, table=table), rows, heads, body, missing[rows], record.LINK_ETHERNET
    )

    is_link = table[:, record.LINK] == record.LINK_IB_FLOW_CONTROL
    kept = has_ethernet | needs_ethernet
    if keeps_infiniband:
        kept |= is_native | is_link
    else:
        left_out["native InfiniBand, which needs --to"] += int((is_native | is_link).sum())
    left_out["with no Ethernet form"] += int((~kept & ~is_native & ~is_link).sum())
    return replace(records, table=records.table[kept])


def _innermost(batch: Batch) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Return the kind, start and packet end of each frame's first header inside its last wrapper."""
    spans, count = batch.spans, len(batch)
    kind, start, limit = np.zeros((3, count), np.int64)
    start[:] = batch.records.table[:, record.START]
    bth = batch.facts[spans[:, slot.ROW], slot.BTH]
    is_packet = (_ETHERTYPES[spans[:, slot.KIND]] > 0) | (spans[:, slot.KIND] == kinds.ETHERNET)
    is_first = spans[:, slot.START] == start[spans[:, slot.ROW]]
    is_wrapped = np.append(False, np.isin(spans[:-1, slot.KIND], _WRAPPERS))[: len(spans)]
    is_wrapped &= (spans[:, slot.ROW] == np.roll(spans[:, slot.ROW], 1)) & (
        (bth == 0) | (spans[:, slot.START] < bth)
    )
    found = np.flatnonzero(is_packet & (is_first | is_wrapped))
    found = found[np.diff(spans[found, slot.ROW], append=count) != 0]
    rows = spans[found, slot.ROW]
    kind[rows], start[rows], limit[rows] = spans[found][:, [slot.KIND, slot.START, slot.LIMIT]].T
    return kind, start, limit


def _macs(batch: Batch, rows: NDArray[np.int64]) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Derive destination and source MACs from the IP addresses, for frames with no Ethernet header."""
    facts = batch.facts[rows]
    size = facts[:, slot.ADDRESS]
    has_address = (size == slot.IPV4) | (size == slot.IPV6)
    macs = []
    for column in (slot.DESTINATION, slot.SOURCE):
        first = frames.numbers(batch.data, facts[:, column], 1)
        endings = frames.octets(batch.data, facts[:, column] + size - 4, 4)
        endings[~has_address] = 255 if column == slot.DESTINATION else 0
        groups = (size == slot.IPV4) & (first >> 4 == 0xE), (size == slot.IPV6) & (first == 255)
        macs.append(frames.derived_macs(endings, *groups))
    # A tag sits between a frame's own MACs and its packet.
    spans = batch.spans
    after = spans[1:][np.isin(spans[1:, slot.KIND], _TAGS) & np.isin(spans[:-1, slot.KIND], _BEFORE_TAGS)]
    is_tagged = np.isin(
        rows, after[after[:, slot.START] > batch.facts[after[:, slot.ROW], slot.ETHERNET], slot.ROW]
    )
    is_tagged &= facts[:, slot.ETHERNET] > 0
    for at, mac in zip((0, 6), macs, strict=True):
        mac[is_tagged] = frames.octets(batch.data, facts[is_tagged, slot.ETHERNET] + at, 6)
    return macs[0], macs[1]
